use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", max_wait = "1s", inline)]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
