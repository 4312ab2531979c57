use stampede_cached::stampede_cached;

trait Source {
    #[stampede_cached(ttl = "60s")]
    async fn get(&self) -> u64;
}

fn main() {}
