use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", inline = false, skip(connection))]
async fn f(connection: &mut u64) -> u64 {
    *connection
}

fn main() {}
