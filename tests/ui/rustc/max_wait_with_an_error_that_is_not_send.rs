use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", max_wait = "1s")]
async fn f(id: u64) -> Result<u64, Box<dyn std::error::Error>> { //~ error E0277
    Ok(id)
}

fn main() {}

//~ contains `refresh_ahead`, `soft_timeout`, `max_wait` and `window` require spawned loads, but
//~ contains cannot be sent to a task
//~ contains use a type that is `Send`, and `Clone` if it is borrowed (a pool rather than a connection, `self: Arc<Self>`, `Box<dyn Error + Send + Sync>`), or remove the option
