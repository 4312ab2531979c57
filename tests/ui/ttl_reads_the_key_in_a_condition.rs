use stampede_cached::stampede_cached;

#[stampede_cached(ttl = if id == 1 || id == 2 { HOUR } else { SECOND })]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
