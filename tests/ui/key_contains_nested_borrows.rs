use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(query: &[(&str, &str)]) -> usize {
    query.len()
}

fn main() {}
