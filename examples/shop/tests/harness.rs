//! A running shop, and a client for it.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::{Client, Response};
use serde_json::Value;
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyPool};
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::catalog::Catalog;
use crate::database::{self, Database, MAX_CONNECTIONS};
use crate::server::{self, Listeners};

/// The timeout for an event that is expected immediately.
pub(super) const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Serialises the tests: they share one `Origin` and the signals of the process, and their combined
/// connections would exceed the default limit on open files.
static TEST_LOCK: Mutex<()> = Mutex::const_new(());

pub(super) type QueryBlocker = Vec<PoolConnection<Any>>;

pub(super) struct Shop {
    pub(super) catalog: Catalog,
    pub(super) address: SocketAddr,
    pub(super) admin_address: SocketAddr,
    pub(super) server_task: JoinHandle<anyhow::Result<()>>,
    client: Client,
    database: Database,
    _test_guard: MutexGuard<'static, ()>,
}

impl Shop {
    pub(super) async fn start_warm() -> Self {
        let (shop, _) = Self::start_blocked(TEST_TIMEOUT).await;
        shop.wait_until_ready().await;
        shop
    }

    /// Starts a shop whose queries are blocked until the returned guard is dropped.
    pub(super) async fn start_blocked(max_wait: Duration) -> (Self, QueryBlocker) {
        let test_guard = TEST_LOCK.lock().await;
        let database = database::open_database(None, 2_000).await.unwrap();
        let blocker = acquire_all_connections(&database.pool).await;
        let catalog = Catalog::new(database.pool.clone(), Duration::from_secs(3_600), max_wait);
        let listeners = Listeners::bind(0, Some(0)).await.unwrap();
        let shutdown_signal = server::listen_for_shutdown_signal().unwrap();
        let shop = Self {
            address: listeners.public.local_addr().unwrap(),
            admin_address: listeners.admin.as_ref().unwrap().local_addr().unwrap(),
            server_task: tokio::spawn(server::serve_until(
                listeners,
                catalog.clone(),
                shutdown_signal,
            )),
            catalog,
            client: Client::builder().no_proxy().timeout(TEST_TIMEOUT).build().unwrap(),
            database,
            _test_guard: test_guard,
        };
        (shop, blocker)
    }

    /// Blocks every query until the returned guard is dropped.
    pub(super) async fn block_queries(&self) -> QueryBlocker {
        acquire_all_connections(&self.database.pool).await
    }

    pub(super) async fn wait_until_ready(&self) {
        wait_until(async || self.get("/ready").await.status().is_success()).await;
    }

    /// Returns the number of front page queries, from the shop's own counter.
    pub(super) async fn get_query_count(&self) -> u64 {
        let metrics = self.get("/metrics").await.text().await.unwrap();
        let name = "shop_front_page_queries_total ";
        let count = metrics.lines().find_map(|line| line.strip_prefix(name));
        count.unwrap().parse().unwrap()
    }

    pub(super) fn spawn_requests(&self, path: &str, request_count: usize) -> JoinSet<Response> {
        let requests = (0..request_count).map(|_| self.client.get(self.build_url(path)).send());
        requests.map(|request| async { request.await.unwrap() }).collect()
    }

    pub(super) async fn get(&self, path: &str) -> Response {
        self.client.get(self.build_url(path)).send().await.unwrap()
    }

    pub(super) async fn post(&self, path: &str) {
        let response = self.client.post(self.build_url(path)).send().await.unwrap();
        response.error_for_status().unwrap();
    }

    pub(super) async fn put(&self, path: &str, body: Value) -> Response {
        let request = self.client.put(self.build_url(path)).json(&body);
        request.send().await.unwrap()
    }

    /// Sends `mode` to an admin route at `address`.
    pub(super) async fn put_mode(&self, address: SocketAddr, path: &str, mode: &str) -> Response {
        let request = self.client.put(format!("http://{address}{path}")).body(mode.to_owned());
        request.send().await.unwrap()
    }

    pub(super) async fn get_cache_status(&self, path: &str) -> String {
        get_header(&self.get(path).await, "cache-status").to_owned()
    }

    pub(super) async fn execute_sql(&self, sql: &'static str) {
        sqlx::raw_sql(sql).execute(&self.database.pool).await.unwrap();
    }

    fn build_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }
}

async fn acquire_all_connections(pool: &AnyPool) -> QueryBlocker {
    let mut connections = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        connections.push(pool.acquire().await.unwrap());
    }
    connections
}

pub(super) fn get_header<'a>(response: &'a Response, name: &str) -> &'a str {
    let value = response.headers().get(name);
    let value = value.unwrap_or_else(|| panic!("no {name} in {response:?}"));
    value.to_str().unwrap()
}

pub(super) async fn wait_until(condition: impl AsyncFn() -> bool) {
    let polling = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(TEST_TIMEOUT, polling).await.expect("`condition` is still false after `TEST_TIMEOUT`");
}
