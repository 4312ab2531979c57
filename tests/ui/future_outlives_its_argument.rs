use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
fn f(name: &str) -> impl Future<Output = usize> + 'static {
    std::future::ready(name.len())
}

fn main() {}
