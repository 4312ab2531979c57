use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(price: f64) -> f64 { //~ error E0277
    price
}

fn main() {}

//~ contains `f64` cannot be part of a cache key
//~ contains if the result does not depend on this argument, exclude it with `skip(..)`
