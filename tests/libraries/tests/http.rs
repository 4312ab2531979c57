//! A cached axum handler, and a cached function that calls it through reqwest.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use reqwest::Client;
use stampede_cached::{all_stats, isolate, stampede_cached};
use tokio::net::TcpListener;

type LoadCounter = Arc<AtomicU32>;

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error(transparent)]
    Cache(#[from] stampede_cached::Error),
}

async fn handle_uncached(
    State(count): State<LoadCounter>,
    Path((shop, id)): Path<(String, u32)>,
) -> Result<String, StatusCode> {
    count.fetch_add(1, Relaxed);
    if id == 0 { Err(StatusCode::BAD_GATEWAY) } else { Ok(format!("{shop} {id}")) }
}

/// Returns a client, the server's address, and its count of loads.
async fn start_server(handler: MethodRouter<LoadCounter>) -> (Client, String, LoadCounter) {
    let (listener, count) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), LoadCounter::default());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = Router::new().route("/{shop}/{id}", handler).with_state(count.clone());
    tokio::spawn(async { axum::serve(listener, app).await });
    (Client::builder().no_proxy().build().unwrap(), url, count)
}

macro_rules! define_tests {
    ($module:ident: $($options:tt)*) => {
        mod $module {
            use super::*;

            #[tokio::test]
            async fn handler_is_keyed_by_its_extractors() {
                #[stampede_cached(skip(count), $($options)*)]
                async fn handler(State(count): State<LoadCounter>, Path((shop, id)): Path<(String, u32)>) -> Result<String, StatusCode> {
                    handle_uncached(State(count), Path((shop, id))).await
                }
                let _guard = isolate();
                let (client, url, count) = start_server(get(handler)).await;
                for (path, text) in [("a/1", "a 1"), ("a/2", "a 2"), ("a/1", "a 1"), ("a/0", ""), ("a/0", "")] {
                    let response = client.get(format!("{url}/{path}")).send().await.unwrap();
                    assert_eq!(response.text().await.unwrap(), text);
                }
                assert_eq!((count.load(Relaxed), all_stats().caches[0].inline), (4, false));
            }

            #[tokio::test]
            async fn client_is_spawned_and_its_error_is_returned() {
                #[stampede_cached(skip(client), timeout = "60s", $($options)*)]
                async fn fetch(client: &Client, url: &str) -> Result<String, FetchError> {
                    Ok(client.get(url).send().await?.error_for_status()?.text().await?)
                }
                let _guard = isolate();
                let (client, url, count) = start_server(get(handle_uncached)).await;
                let (good, bad) = (format!("{url}/a/1"), format!("{url}/a/0"));
                let (first, second) = tokio::join!(fetch(&client, &good), fetch(&client, &good));
                assert_eq!([first.unwrap(), second.unwrap()], ["a 1", "a 1"]);
                assert_eq!((count.load(Relaxed), all_stats().caches[0].inline), (1, false));
                assert!(matches!(fetch(&client, &bad).await, Err(FetchError::Http(e)) if e.is_status()));
            }
        }
    };
}

define_tests!(without_swr: ttl = "60s");
define_tests!(with_swr: ttl = "60s", swr = "30s");
