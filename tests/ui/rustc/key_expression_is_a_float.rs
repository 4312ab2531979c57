use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", key = (id, price * 2.0))] //~ error E0277
async fn f(id: u64, price: f64) -> f64 {
    price + id as f64
}

fn main() {}

//~ contains `f64` cannot be part of a cache key
//~ contains derive these traits, or convert the value to a type that implements them (`x.to_bits()` for a float)
