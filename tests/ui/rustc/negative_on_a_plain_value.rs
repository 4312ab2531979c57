use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", negative = "5s")] //~ error E0277
async fn f(id: u64) -> u64 {
    id
}

fn main() {}

//~ contains `negative` requires an `Option` or a `Result`, but the function returns `u64`
//~ contains return an `Option` or a `Result`, or remove `negative`
