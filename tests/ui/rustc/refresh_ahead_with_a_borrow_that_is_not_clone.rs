use stampede_cached::stampede_cached;

struct Connection(u64);

#[stampede_cached(ttl = "60s", refresh_ahead, skip(db))]
async fn f(db: &Connection) -> u64 { //~ error E0277
    db.0
}

fn main() {}

//~ contains `refresh_ahead`, `soft_timeout`, `max_wait` and `window` require spawned loads, but `&Connection` cannot be sent to a task
//~ contains use a type that is `Send`, and `Clone` if it is borrowed (a pool rather than a connection, `self: Arc<Self>`, `Box<dyn Error + Send + Sync>`), or remove the option
