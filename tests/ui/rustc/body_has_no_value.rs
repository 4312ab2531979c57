use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(id: u64) -> u64 { //~ error E0308
    id + 1;
}

fn main() {}
