use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", capacity = 100, weight = move |_| size)]
async fn f(size: usize) -> usize {
    size
}

fn main() {}
