use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
struct User;

fn main() {}
