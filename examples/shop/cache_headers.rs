//! The `Age`, `Cache-Control` and `Cache-Status` headers, for browsers and CDNs.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{AGE, CACHE_CONTROL, HeaderName};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stampede_cached::{Served, observe};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// A middleware that observes every cached call of the handler, with no change to the handler.
pub(crate) async fn add_cache_headers(request: Request, next: Next) -> Response {
    let (response, observation) = observe(next.run(request)).await;
    let is_cacheable = matches!(response.status(), StatusCode::OK | StatusCode::NOT_FOUND);
    let (true, Some(served), Some(fresh_for)) =
        (is_cacheable, observation.served(), observation.fresh_for())
    else {
        return ([(CACHE_CONTROL, "no-store")], response).into_response();
    };

    // A downstream cache keeps the response for `max-age` minus `Age`, which is the remaining
    // freshness in whole seconds, and zero for a stale value.
    let (age, fresh_for) = (observation.age().as_secs(), fresh_for.as_secs());
    let is_stale = observation.count(Served::Stale) + observation.count(Served::Fallback) > 0;
    let ttl = if is_stale {
        // Rounding up keeps `ttl` negative during the first second of staleness.
        format!("-{}", observation.stale_for().as_secs() + 1)
    } else {
        fresh_for.to_string()
    };
    let headers = [
        (AGE, age.to_string()),
        (CACHE_CONTROL, format!("max-age={}", age.saturating_add(fresh_for))),
        (CACHE_STATUS, format!("shop; {}; ttl={ttl}", get_status_parameters(served))),
    ];
    (headers, response).into_response()
}

/// Returns the RFC 9211 parameters for `served`.
fn get_status_parameters(served: Served) -> &'static str {
    match served {
        Served::Hit | Served::Negative => "hit",
        // Under `swr` the request does not wait for the origin, so it is a hit.
        Served::Stale => "hit; detail=stale",
        // The request was forwarded because the value was stale, and that load failed.
        Served::Fallback => "fwd=stale; detail=stale-if-error",
        Served::Coalesced => "fwd=miss; collapsed",
        Served::Bypass => "fwd=bypass",
        _ => "fwd=miss",
    }
}
