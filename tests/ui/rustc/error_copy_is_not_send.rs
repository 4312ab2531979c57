use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", share_errors = |e| e.to_string().into())] //~ error E0277
async fn f(id: u64) -> Result<u64, Box<dyn std::error::Error>> {
    Ok(id)
}

fn main() {}

//~ contains `share_errors` cannot send a copy of
//~ contains to other callers
//~ contains add `+ Send` to a boxed error, or write bare `share_errors` to share its message
