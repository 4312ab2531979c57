use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", refresh_ahead)]
fn f(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {}
