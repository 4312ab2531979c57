use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", cache_none, negative = "5s")]
async fn f(id: u64) -> Option<u64> {
    Some(id)
}

fn main() {}
