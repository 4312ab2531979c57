use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", beta = -1.0)]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
