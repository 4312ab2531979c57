//! The shop's error type, and its conversion to an HTTP response.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};

/// `Error` is `Clone` so that every waiter of a failed load receives the same variant.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Database(Arc<sqlx::Error>),
    /// A rejection by `origin` or `max_wait`.
    #[error(transparent)]
    Rejected(#[from] stampede_cached::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match self {
            Self::Database(error) => {
                tracing::error!(%error, "a query failed");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
            Self::Rejected(rejection) => {
                create_retry_response(rejection.retry_after().unwrap_or_default())
            }
        }
    }
}

/// `Retry-After` is in whole seconds, and at least 1 to prevent an immediate retry.
pub(crate) fn create_retry_response(after: Duration) -> Response {
    let seconds = (after.as_secs_f64().ceil() as u64).max(1);
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, seconds)]).into_response()
}
