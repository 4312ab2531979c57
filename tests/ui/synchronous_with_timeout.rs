use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", timeout = "2s")]
fn f(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {}
