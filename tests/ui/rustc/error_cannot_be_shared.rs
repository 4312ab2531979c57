use stampede_cached::stampede_cached;

enum AppError {
    Missing,
}

#[stampede_cached(ttl = "60s", share_errors)] //~ error E0277
async fn f(id: u64) -> Result<u64, AppError> {
    Ok(id)
}

fn main() {}

//~ contains `share_errors` cannot share an error of type `AppError`
//~ contains derive `Clone` for it, or copy it with `share_errors = |e| ..`
