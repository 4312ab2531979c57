use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", timeout = "2s", map_error = |e| e.to_string())] //~ error E0277
async fn f(id: u64) -> u64 {
    id
}

fn main() {}

//~ contains this option requires a `Result`, but the function returns `u64`
//~ contains return a `Result`, or remove the option
