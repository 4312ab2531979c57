use stampede_cached::stampede_cached;

enum AppError {
    Missing,
}

#[stampede_cached(ttl = "60s", not_found = |e| matches!(e, AppError::Missing))] //~ error E0277
async fn f(id: u64) -> Result<u64, AppError> {
    Ok(id)
}

fn main() {}

//~ contains a `not_found` closure requires an error that can be shared, but `AppError` cannot be
//~ contains name a unit variant instead (`not_found = Error::NotFound`), derive `Clone` for the error, or add `share_errors`
