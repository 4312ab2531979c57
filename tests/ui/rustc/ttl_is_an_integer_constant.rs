use stampede_cached::stampede_cached;

const SECONDS: u64 = 60;

#[stampede_cached(ttl = SECONDS)] //~ error E0308
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
