use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", refresh_ahead(idle = "0s"))]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
