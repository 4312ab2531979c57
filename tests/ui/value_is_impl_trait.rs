use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(id: u64) -> impl Clone {
    id
}

fn main() {}
