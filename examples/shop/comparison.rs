//! Routes for the load test only: the front page behind a plain TTL cache, and two ways to force an
//! expiry.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use stampede_cached_examples::PlainCache;

use crate::catalog::{BestSellers, Catalog};
use crate::error::Error;

struct ComparisonState {
    catalog: Catalog,
    plain: PlainCache<BestSellers>,
}

pub(crate) fn create_router<S>(catalog: Catalog) -> Router<S> {
    let plain = PlainCache::new(catalog.ttl);
    Router::new()
        .route("/compare/plain", get(get_plain_front_page))
        .route("/compare/expire", post(expire_front_page))
        .route("/compare/invalidate", post(invalidate_front_page))
        .with_state(Arc::new(ComparisonState { catalog, plain }))
}

async fn get_plain_front_page(
    State(state): State<Arc<ComparisonState>>,
) -> Result<Json<BestSellers>, Error> {
    let query = state.catalog.query_best_sellers();
    state.plain.get_or_load(query).await.map(Json)
}

async fn expire_front_page(State(state): State<Arc<ComparisonState>>) {
    state.catalog.front_page.expire(&());
    state.plain.clear();
}

async fn invalidate_front_page(State(state): State<Arc<ComparisonState>>) {
    state.catalog.front_page.invalidate(&());
    state.plain.clear();
}
