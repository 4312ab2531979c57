//! Connects, and seeds the tables, in SQL that SQLite and PostgreSQL both accept.

use anyhow::Context;
use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;
use tempfile::TempDir;

pub(crate) const MAX_CONNECTIONS: u32 = 16;

const CREATE_TABLES_SQL: &str = "
    CREATE TABLE IF NOT EXISTS shop_products (
        id BIGINT PRIMARY KEY, name TEXT NOT NULL, price_cents BIGINT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS shop_sales (product_id BIGINT NOT NULL, quantity INTEGER NOT NULL);
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000)
    INSERT INTO shop_products SELECT n, 'Product ' || n, 100 + n * 37 % 9900 FROM numbers
    WHERE NOT EXISTS (SELECT 1 FROM shop_products);
";

const INSERT_SALES_SQL: &str = "
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
    INSERT INTO shop_sales SELECT 1 + n % 997, 1 + n % 7 FROM numbers
    WHERE NOT EXISTS (SELECT 1 FROM shop_sales)
";

pub(crate) struct Database {
    pub(crate) pool: AnyPool,
    /// The directory of the default SQLite file, which is removed on drop.
    _directory: TempDir,
}

/// Connects to `url`, and seeds the tables that are empty.
pub(crate) async fn open_database(url: Option<&str>, sale_count: i64) -> anyhow::Result<Database> {
    sqlx::any::install_default_drivers();
    let directory = TempDir::with_prefix("shop-")?;
    let temporary = format!("sqlite:{}/shop.db?mode=rwc", directory.path().display());

    let pool = AnyPoolOptions::new()
        .max_connections(MAX_CONNECTIONS)
        .connect(url.unwrap_or(&temporary))
        .await
        // The message omits the URL, which may contain a password.
        .context("cannot open the database; check DATABASE_URL")?;
    sqlx::raw_sql(CREATE_TABLES_SQL).execute(&pool).await?;
    sqlx::query(INSERT_SALES_SQL).bind(sale_count).execute(&pool).await?;
    Ok(Database { pool, _directory: directory })
}
