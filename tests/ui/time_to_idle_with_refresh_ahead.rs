use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", time_to_idle = "10m", refresh_ahead)]
async fn f(id: u64) -> Option<u64> {
    Some(id)
}

fn main() {}
