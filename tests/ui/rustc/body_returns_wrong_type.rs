use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(id: u64) -> u64 {
    if id == 0 {
        return "none"; //~ error E0308
    }
    id
}

fn main() {}
