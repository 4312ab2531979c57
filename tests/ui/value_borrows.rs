use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(name: &str) -> Option<&str> {
    Some(name)
}

fn main() {}
