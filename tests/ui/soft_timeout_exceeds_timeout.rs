use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", stale_if_error = "1h", timeout = "1s", soft_timeout = "2s")]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
