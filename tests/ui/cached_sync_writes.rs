use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", sync_writes = "by_key")]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
