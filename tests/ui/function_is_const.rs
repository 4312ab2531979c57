use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
const fn f(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {}
