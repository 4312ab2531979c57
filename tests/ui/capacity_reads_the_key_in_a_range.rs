use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", capacity = (0..id).count())]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
