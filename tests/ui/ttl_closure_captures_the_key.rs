use stampede_cached::stampede_cached;

#[stampede_cached(ttl = move |_| max_age)]
async fn f(id: u64, max_age: std::time::Duration) -> u64 {
    id + max_age.as_secs()
}

fn main() {}
