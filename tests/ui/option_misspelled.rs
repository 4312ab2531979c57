use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", jiter = 0.1)]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
