use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", timeout = "1s", map_error = |e| format!("{id}: {e}"))]
async fn f(id: u64) -> Result<u64, String> {
    Ok(id)
}

fn main() {}
