//! The public HTTP routes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use stampede_cached::prometheus;
use tokio::task::AbortHandle;

use crate::catalog::{BestSellers, Catalog};
use crate::error::{Error, create_retry_response};
use crate::{cache_headers, comparison, product_list};

const WARMUP_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the public routes. `/ready` fails until `warmup_task` has finished.
pub(crate) fn create_router(catalog: Catalog, warmup_task: AbortHandle) -> Router {
    Router::new()
        .route("/", get(get_front_page))
        .route("/products/{id}", get(get_product).put(save_product))
        .route("/products/{id}/page", get(get_product_page))
        .route("/ready", get(get_readiness).with_state(warmup_task))
        .route("/metrics", get(get_metrics).with_state(create_registry(&catalog)))
        .merge(product_list::create_router())
        .merge(comparison::create_router(catalog.clone()))
        .layer(middleware::from_fn(cache_headers::add_cache_headers))
        .with_state(catalog)
}

async fn get_front_page(State(catalog): State<Catalog>) -> Result<Json<BestSellers>, Error> {
    catalog.get_best_sellers().await.map(Json)
}

async fn get_product(
    State(catalog): State<Catalog>,
    Path(id): Path<i64>,
) -> Result<Response, Error> {
    catalog.get_product(id).await.map(convert_to_json_or_not_found)
}

async fn get_product_page(
    State(catalog): State<Catalog>,
    Path(id): Path<i64>,
) -> Result<Response, Error> {
    catalog.get_product_page(id).await.map(convert_to_json_or_not_found)
}

fn convert_to_json_or_not_found(value: Option<impl Serialize>) -> Response {
    match value {
        Some(value) => Json(value).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

#[derive(Deserialize)]
struct Listing {
    name: String,
    price_cents: u32,
}

async fn save_product(
    State(catalog): State<Catalog>,
    Path(id): Path<i64>,
    Json(listing): Json<Listing>,
) -> Result<Response, Error> {
    if id <= 0 {
        return Ok((StatusCode::BAD_REQUEST, "id must be at least 1\n").into_response());
    }
    catalog.save_product(id, listing.name, listing.price_cents.into()).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(crate) async fn warm_until_success(catalog: Catalog) {
    while let Err(error) = catalog.warm_caches().await {
        tracing::warn!(%error, "cache warmup failed; retrying");
        tokio::time::sleep(WARMUP_RETRY_INTERVAL).await;
    }
}

/// The readiness probe, which keeps a load balancer from sending traffic to an empty cache.
async fn get_readiness(State(warmup_task): State<AbortHandle>) -> Response {
    if warmup_task.is_finished() {
        "ready\n".into_response()
    } else {
        create_retry_response(WARMUP_RETRY_INTERVAL)
    }
}

fn create_registry(catalog: &Catalog) -> Arc<Registry> {
    let mut registry = Registry::default();
    prometheus::register(&mut registry);
    registry.register(
        "shop_front_page_queries",
        "Number of front page queries sent to the database",
        catalog.front_page_queries.clone(),
    );
    Arc::new(registry)
}

async fn get_metrics(State(registry): State<Arc<Registry>>) -> impl IntoResponse {
    let mut body = String::new();
    text::encode(&mut body, &registry).expect("writing to a String does not fail");
    ([(CONTENT_TYPE, prometheus::CONTENT_TYPE)], body)
}
