use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", cache_if = |value| *value > id)]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
