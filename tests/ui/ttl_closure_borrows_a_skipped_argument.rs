use stampede_cached::stampede_cached;

#[stampede_cached(ttl = |value| *base * *value, skip(base))]
async fn f(base: &std::time::Duration, id: u32) -> u32 {
    id + base.subsec_nanos()
}

fn main() {}
