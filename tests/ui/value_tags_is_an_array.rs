use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", value_tags = ["users"])]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
