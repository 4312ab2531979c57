use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", tags = ["users", id])] //~ error E0277
async fn f(id: u64) -> u64 {
    id
}

fn main() {}

//~ contains a tag must be a string, but this is `u64`
//~ contains format it, as in `format!("user:{id}")`
