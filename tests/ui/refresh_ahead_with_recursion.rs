use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", refresh_ahead)]
async fn f(n: u64) -> u64 {
    if n == 0 { 0 } else { Box::pin(f(n - 1)).await }
}

fn main() {}
