use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", exists = id > 0)] //~ error E0277
async fn f(id: u64) -> u64 {
    id
}

fn main() {}

//~ contains `exists` requires a "not found" result, but `u64` has none
//~ contains return an `Option`, or name a unit variant with `not_found = Error::NotFound`
