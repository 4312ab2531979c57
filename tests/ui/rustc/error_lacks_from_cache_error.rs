use stampede_cached::stampede_cached;

enum AppError {
    Missing,
}

#[stampede_cached(ttl = "60s", timeout = "2s", max_wait = "1s")] //~ error E0277
async fn f(id: u64) -> Result<u64, AppError> {
    Ok(id)
}

fn main() {}

//~ contains `timeout`, `max_wait` and `origin` require `AppError: From<stampede_cached::Error>`, or the `map_error` option
//~ contains implement `From<stampede_cached::Error>` for it (with thiserror, a `#[from]` variant), or add `map_error = |e| ..`
