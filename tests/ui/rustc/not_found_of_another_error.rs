use stampede_cached::stampede_cached;

enum AppError {
    Missing,
}

#[stampede_cached(ttl = "60s", not_found = AppError::Missing)] //~ error E0277
async fn f(id: u64) -> anyhow::Result<u64> {
    Ok(id)
}

fn main() {}

//~ contains `not_found` must be a variant of the function's error type, `anyhow::Error`
//~ contains return `Result<Option<T>, _>` and remove `not_found`
