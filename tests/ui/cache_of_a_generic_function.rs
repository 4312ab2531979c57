use stampede_cached::{Cache, stampede_cached};

static SIZES: Cache<(), usize> = Cache::new();

#[stampede_cached(ttl = "60s", cache = SIZES)]
async fn f<T>() -> usize {
    size_of::<T>()
}

fn main() {}
