use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(id: u64) -> u64 {
    id += 1; //~ error E0384
    id
}

fn main() {}
