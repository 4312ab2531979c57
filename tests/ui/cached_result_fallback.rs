use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", result_fallback = true)]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
