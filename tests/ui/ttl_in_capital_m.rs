use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "5M")]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
