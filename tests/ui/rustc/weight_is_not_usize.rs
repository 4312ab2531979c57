use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", capacity = 100, weight = |v| *v)] //~ error E0308
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
