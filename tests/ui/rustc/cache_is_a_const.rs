use stampede_cached::{Cache, stampede_cached};

const NUMBERS: Cache<u64, u64> = Cache::new();

#[stampede_cached(ttl = "60s", cache = NUMBERS)] //~ error E0716
async fn f(id: u64) -> u64 {
    id
}

fn main() {}

//~ contains A `const` is a new value at each use, so nothing is shared. Declare it `static`.
