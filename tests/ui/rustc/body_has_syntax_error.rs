use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(id: u64) -> u64 {
    let next = id +; //~ error
    next
}

fn main() {}
