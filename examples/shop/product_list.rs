//! The list endpoint, on a batch function. For the load test, it also exists on a single-key function.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::try_join_all;

use crate::catalog::Catalog;
use crate::error::Error;

const MAX_ID_COUNT: usize = 100;

pub(crate) fn create_router() -> Router<Catalog> {
    Router::new()
        .route("/list/{ids}", get(get_list))
        .route("/compare/list/{ids}", get(get_list_by_id))
}

async fn get_list(
    State(catalog): State<Catalog>,
    Path(ids): Path<String>,
) -> Result<Response, Error> {
    let Some(ids) = parse_ids(&ids) else { return Ok(reject_ids()) };
    Ok(Json(catalog.get_products(&ids).await?).into_response())
}

async fn get_list_by_id(
    State(catalog): State<Catalog>,
    Path(ids): Path<String>,
) -> Result<Response, Error> {
    let Some(ids) = parse_ids(&ids) else { return Ok(reject_ids()) };
    let products = try_join_all(ids.into_iter().map(|id| catalog.get_product(id))).await?;
    Ok(Json(Vec::from_iter(products.into_iter().flatten())).into_response())
}

fn parse_ids(text: &str) -> Option<Vec<i64>> {
    let ids: Vec<_> = text.split(',').map(str::parse).collect::<Result<_, _>>().ok()?;
    (ids.len() <= MAX_ID_COUNT).then_some(ids)
}

fn reject_ids() -> Response {
    let message = format!("ids must be 1 to {MAX_ID_COUNT} integers, separated by commas\n");
    (StatusCode::BAD_REQUEST, message).into_response()
}
