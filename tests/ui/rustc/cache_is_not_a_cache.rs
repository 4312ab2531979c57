use stampede_cached::stampede_cached;

static NAMES: u64 = 0;

#[stampede_cached(ttl = "60s", cache = NAMES)] //~ error E0308
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
