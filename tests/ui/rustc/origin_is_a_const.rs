use stampede_cached::{Origin, stampede_cached};

const DB: Origin = Origin::new("db").limit(1);

#[stampede_cached(ttl = "60s", origin = DB)] //~ error E0716
async fn f(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {}

//~ contains A `const` is a new value at each use, so nothing is shared. Declare it `static`.
