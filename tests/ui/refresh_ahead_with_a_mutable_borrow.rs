use stampede_cached::stampede_cached;

struct Connection(u64);

#[stampede_cached(ttl = "60s", refresh_ahead, skip(db))]
async fn f(db: &mut Connection) -> u64 {
    db.0
}

fn main() {}
