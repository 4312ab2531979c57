use stampede_cached::stampede_cached;

#[derive(Clone)]
struct Pool(u64);

#[stampede_cached(ttl = "60s")]
async fn f(db: &Pool, id: u64) -> u64 { //~ error E0277
    db.0 + id
}

fn main() {}

//~ contains `Pool` cannot be part of a cache key
//~ contains if the result does not depend on this argument, exclude it with `skip(..)`
