use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", share_errors = false, not_found = |e| e.is_empty())]
async fn f(id: u64) -> Result<u64, String> {
    Ok(id)
}

fn main() {}
