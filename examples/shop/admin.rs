//! The kill switch: routes that change the mode of the caches in this process.
//!
//! The routes have no authentication, so they are served only on their own loopback listener, and
//! only with `--admin-port`. They use `PUT`, which a browser does not send cross-origin without
//! a successful CORS preflight.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::put;
use stampede_cached::{Mode, get_control};

use crate::catalog::CACHE_NAMES;

type Rejection = (StatusCode, String);

pub(crate) fn create_router() -> Router {
    Router::new()
        .route("/mode", put(set_default_mode))
        .route("/caches/{name}/mode", put(set_cache_mode))
}

/// Sets the mode of every cache that has no mode of its own.
async fn set_default_mode(body: String) -> Result<String, Rejection> {
    let mode = parse_mode(&body)?;
    stampede_cached::set_default_mode(mode);
    tracing::warn!(%mode, "changed the default cache mode");
    Ok(format!("{mode}\n"))
}

async fn set_cache_mode(Path(name): Path<String>, body: String) -> Result<String, Rejection> {
    // `get_control` accepts any name, because the cache may not have been called yet.
    if !CACHE_NAMES.contains(&name.as_str()) {
        let message = format!("no cache is named {name:?}; the names are {CACHE_NAMES:?}\n");
        return Err((StatusCode::NOT_FOUND, message));
    }
    let mode = parse_mode(&body)?;
    get_control(&name).set_mode(mode);
    tracing::warn!(cache = name, %mode, "changed the cache mode");
    Ok(format!("{mode}\n"))
}

fn parse_mode(text: &str) -> Result<Mode, Rejection> {
    text.parse().map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}\n")))
}
