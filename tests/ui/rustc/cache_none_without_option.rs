use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", cache_none)] //~ error E0277
async fn f(id: u64) -> u64 {
    id
}

fn main() {}

//~ contains `cache_none` requires an `Option`
