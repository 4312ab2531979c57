use stampede_cached::{Cache, stampede_cached};

static NAMES: Cache<String, Option<usize>> = Cache::new();

#[stampede_cached(ttl = "60s", cache = NAMES)] //~ error E0277
async fn f(name: &str) -> Option<usize> {
    Some(name.len())
}

fn main() {}

//~ contains `cache` must be a `Cache<String, usize>`
//~ contains the key is the owned form of the arguments that are not skipped: one, a tuple of several, or `()`
