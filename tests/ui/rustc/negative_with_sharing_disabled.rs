use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", share_errors = false, negative = "5s")] //~ error E0277
async fn f(id: u64) -> anyhow::Result<u64> {
    Ok(id)
}

fn main() {}

//~ contains with later callers, but `share_errors` is `false`
//~ contains to cache every error, remove `share_errors = false`
