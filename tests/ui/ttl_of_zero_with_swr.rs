use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "0s", swr = "30s")]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
