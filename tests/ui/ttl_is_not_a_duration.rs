use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "soon")]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
