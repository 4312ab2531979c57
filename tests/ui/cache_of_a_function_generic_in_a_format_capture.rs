use stampede_cached::{Cache, stampede_cached};

static ROWS: Cache<String, usize> = Cache::new();

#[stampede_cached(ttl = "60s", cache = ROWS, key = format!("{id}"))]
async fn f<T: std::fmt::Display>(id: T) -> usize {
    size_of_val(&id)
}

fn main() {}
