use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", cache = stampede_cached::Cache::new())]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
