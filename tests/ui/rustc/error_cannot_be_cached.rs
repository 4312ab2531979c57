use stampede_cached::stampede_cached;

enum AppError {
    Missing,
}

#[stampede_cached(ttl = "60s", negative = "5s")] //~ error E0277
async fn f(id: u64) -> Result<u64, AppError> {
    Ok(id)
}

fn main() {}

//~ contains `negative` would cache this function's errors, but `AppError` cannot be shared
//~ contains to cache only "not found", return `Result<Option<T>, _>` or add `not_found = Error::NotFound`
