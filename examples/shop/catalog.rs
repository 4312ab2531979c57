//! The shop's cached functions, and the write that invalidates them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use prometheus_client::metrics::counter::Counter;
use serde::{Deserialize, Serialize};
use sqlx::{AnyPool, AssertSqlSafe};
use stampede_cached::{Cache, Origin, stampede_cached};
use tokio::sync::RwLock;

use crate::database::MAX_CONNECTIONS;
use crate::error::Error;

/// Loads wait in this bounded queue. The limit reserves two connections for writes.
static DB: Origin = Origin::new("db")
    .limit(MAX_CONNECTIONS as usize - 2)
    .queue(1_000)
    .breaker(5, Duration::from_secs(10));

/// The `name` option of each cached function.
pub(crate) const CACHE_NAMES: [&str; 3] = ["front_page", "products", "product_pages"];

/// A product's page also shows the products with this many following ids.
const RELATED_PRODUCT_COUNT: i64 = 3;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Product {
    id: i64,
    name: String,
    price_cents: i64,
}

#[derive(Debug, Serialize)]
pub(crate) struct ProductPage {
    product: Product,
    related: Vec<Product>,
}

/// Every hit clones the value, so a large value is wrapped in an `Arc`.
pub(crate) type BestSellers = Arc<[Product]>;

/// `Catalog` is `Clone` so that a load runs in its own task, and survives a client disconnect.
#[derive(Clone)]
pub(crate) struct Catalog {
    db: AnyPool,
    pub(crate) ttl: Duration,
    max_wait: Duration,
    pub(crate) products: Cache<i64, Product>,
    product_pages: Cache<i64, Arc<ProductPage>>,
    pub(crate) front_page: Cache<(), BestSellers>,
    pub(crate) front_page_queries: Counter,
    /// Each running write holds a shared guard, so the exclusive guard waits for all of them.
    running_writes: Arc<RwLock<()>>,
}

impl Catalog {
    pub(crate) fn new(db: AnyPool, ttl: Duration, max_wait: Duration) -> Self {
        Self {
            db,
            ttl,
            max_wait,
            products: Cache::new(),
            product_pages: Cache::new(),
            front_page: Cache::new(),
            front_page_queries: Counter::default(),
            running_writes: Arc::default(),
        }
    }

    /// Shares loads and invalidations with every other shop process on the same Redis.
    #[cfg(feature = "redis")]
    pub(crate) fn with_redis(self, redis_url: &str) -> anyhow::Result<Self> {
        use stampede_cached::redis;

        redis::install(redis::Config::new(redis_url, "shop"))?;
        let products = Cache::distributed("products");
        Ok(Self { products, front_page: Cache::distributed("front_page"), ..self })
    }

    /// One hot key with a slow query, for which a stale value is preferable to a wait.
    #[stampede_cached(
        name = "front_page",
        cache = self.front_page,
        ttl = self.ttl,
        swr = "30s",
        stale_if_error = "10m",
        origin = DB,
        max_wait = self.max_wait,
    )]
    pub(crate) async fn get_best_sellers(&self) -> Result<BestSellers, Error> {
        self.query_best_sellers().await
    }

    /// Many client-chosen keys, some of which do not exist.
    #[stampede_cached(
        name = "products",
        cache = self.products,
        ttl = self.ttl,
        jitter = 0.1,
        stale_if_error = "10m",
        negative = "5s",
        exists = id > 0,
        origin = DB,
        max_wait = self.max_wait,
    )]
    pub(crate) async fn get_product(&self, id: i64) -> Result<Option<Product>, Error> {
        let query = sqlx::query_as("SELECT id, name, price_cents FROM shop_products WHERE id = $1");
        let row = query.bind(id).fetch_optional(&self.db).await?;
        Ok(row.map(convert_row_to_product))
    }

    /// Shares its entries with `get_product`, so both have the same options. The missing products of
    /// concurrent requests are loaded by one query.
    #[stampede_cached(
        name = "products",
        cache = self.products,
        ttl = self.ttl,
        jitter = 0.1,
        stale_if_error = "10m",
        negative = "5s",
        origin = DB,
        max_wait = self.max_wait,
        batch(keys = ids, row_key = |product| product.id, max_size = 500, window = "5ms"),
    )]
    pub(crate) async fn get_products(&self, ids: &[i64]) -> Result<Vec<Product>, Error> {
        // `= ANY($1)` is not portable to SQLite. The statement contains only generated placeholders.
        let placeholders = Vec::from_iter((1..=ids.len()).map(|number| format!("${number}")));
        let sql = format!(
            "SELECT id, name, price_cents FROM shop_products WHERE id IN ({})",
            placeholders.join(", ")
        );
        let query =
            ids.iter().fold(sqlx::query_as(AssertSqlSafe(sql)), |query, id| query.bind(*id));
        Ok(query.fetch_all(&self.db).await?.into_iter().map(convert_row_to_product).collect())
    }

    /// A page built from cached parts. Each `get_product` call records a dependency, so
    /// invalidating a product also invalidates exactly the pages that read it.
    #[stampede_cached(
        name = "product_pages",
        cache = self.product_pages,
        ttl = self.ttl,
        jitter = 0.1,
        negative = "5s",
        exists = id > 0,
    )]
    pub(crate) async fn get_product_page(
        &self,
        id: i64,
    ) -> Result<Option<Arc<ProductPage>>, Error> {
        let Some(product) = self.get_product(id).await? else {
            return Ok(None);
        };
        let related_ids = (1..=RELATED_PRODUCT_COUNT).filter_map(|offset| id.checked_add(offset));
        let related = try_join_all(related_ids.map(|id| self.get_product(id))).await?;
        let related = related.into_iter().flatten().collect();
        Ok(Some(Arc::new(ProductPage { product, related })))
    }

    /// Creates or replaces a product.
    pub(crate) async fn save_product(
        self,
        id: i64,
        name: String,
        price_cents: i64,
    ) -> Result<(), Error> {
        let write_guard = Arc::clone(&self.running_writes).read_owned().await;
        // axum cancels a handler when its client disconnects. A separate task cannot be cancelled
        // between the commit and the invalidation.
        let write_task = tokio::spawn(async move {
            let _write_guard = write_guard;
            self.write_and_invalidate(id, name, price_cents).await
        });
        write_task.await.expect("`write_and_invalidate` does not panic")
    }

    /// Waits for the running `save_product` tasks, including those whose client has disconnected.
    pub(crate) async fn wait_for_writes(&self) {
        drop(self.running_writes.write().await);
    }

    async fn write_and_invalidate(
        &self,
        id: i64,
        name: String,
        price_cents: i64,
    ) -> Result<(), Error> {
        let mut transaction = self.db.begin().await?;
        sqlx::query(
            "INSERT INTO shop_products (id, name, price_cents) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET name = $2, price_cents = $3",
        )
        .bind(id)
        .bind(name)
        .bind(price_cents)
        .execute(&mut *transaction)
        .await?;
        // A commit whose reply is lost may have succeeded, so its error is returned after
        // invalidating.
        let committed = transaction.commit().await;

        // Invalidating before the commit would let a reader cache the old row again.
        // This call also invalidates the product pages that depend on `id`.
        self.products.invalidate(&id);
        // The front page may lag by one query, so `expire` lets its readers use the stale value.
        self.front_page.expire(&());
        Ok(committed?)
    }

    /// Loads the front page and the products that it links to.
    pub(crate) async fn warm_caches(&self) -> Result<(), Error> {
        for product in self.get_best_sellers().await?.iter() {
            self.get_product(product.id).await?;
        }
        Ok(())
    }

    pub(crate) async fn query_best_sellers(&self) -> Result<BestSellers, Error> {
        self.front_page_queries.inc();
        let query = sqlx::query_as(
            "SELECT id, name, price_cents FROM shop_products
             JOIN (SELECT product_id, sum(quantity) AS sold FROM shop_sales GROUP BY product_id)
                 AS totals ON product_id = id
             ORDER BY sold DESC, id LIMIT 10",
        );
        let rows = query.fetch_all(&self.db).await?;
        Ok(rows.into_iter().map(convert_row_to_product).collect())
    }
}

fn convert_row_to_product((id, name, price_cents): (i64, String, i64)) -> Product {
    Product { id, name, price_cents }
}
