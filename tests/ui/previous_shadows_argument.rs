use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", previous = id)]
async fn f(id: u64) -> Option<u64> {
    Some(id)
}

fn main() {}
