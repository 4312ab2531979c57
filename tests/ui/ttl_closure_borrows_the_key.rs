use stampede_cached::stampede_cached;

#[stampede_cached(ttl = |_| std::time::Duration::from_secs(id))]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
