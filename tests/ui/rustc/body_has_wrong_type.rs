use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(id: u64) -> Option<u64> {
    id //~ error E0308
}

fn main() {}
