use stampede_cached::stampede_cached;

struct Connection(u64);

#[stampede_cached(ttl = "60s", refresh_ahead, skip(db))]
async fn f(db: Connection) -> u64 { //~ error E0277
    db.0
}

fn main() {}

//~ contains `refresh_ahead` runs the body again with the same arguments, but `Connection` cannot be retained and cloned
//~ contains derive `Clone` for it, or pass it in an `Arc`
