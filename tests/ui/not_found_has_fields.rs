use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", not_found = Error::Status(404))]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
