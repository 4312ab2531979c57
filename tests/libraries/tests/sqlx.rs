//! Functions that take each kind of sqlx executor.

use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{Executor, Sqlite, SqliteConnection, SqliteExecutor, SqlitePool, Transaction};
use stampede_cached::{all_stats, isolate, stampede_cached};

/// Counts its runs in the row that it reads.
const COUNT_READ_QUERY: &str = "UPDATE users SET reads = reads + 1 WHERE name = ? RETURNING reads";

/// One connection, since each would have a database of its own.
async fn create_database() -> SqlitePool {
    let db = SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await.unwrap();
    db.execute("CREATE TABLE users (name TEXT, reads INTEGER); INSERT INTO users VALUES ('a', 0)")
        .await
        .unwrap();
    db
}

/// Calls twice inside a spawned task, which needs a future that is `Send`.
macro_rules! assert_read_once {
    (inline: $inline:literal, |$db:ident| $call:expr) => {
        let _guard = isolate();
        let $db = create_database().await;
        let reads = tokio::spawn(async move {
            let first = $call.await.unwrap();
            (first, $call.await.unwrap())
        });
        assert_eq!(reads.await.unwrap(), (1, 1));
        assert_eq!(all_stats().caches[0].inline, $inline);
    };
}

macro_rules! define_tests {
    ($module:ident: $($options:tt)*) => {
        mod $module {
            use super::*;

            #[tokio::test]
            async fn pool_is_spawned() {
                #[stampede_cached(skip(db), $($options)*)]
                async fn reads(db: &SqlitePool, name: &str) -> anyhow::Result<i64> {
                    Ok(sqlx::query_scalar(COUNT_READ_QUERY).bind(name).fetch_one(db).await?)
                }
                assert_read_once!(inline: false, |db| reads(&db, "a"));
            }

            #[tokio::test]
            async fn connection_is_inline() {
                #[stampede_cached(skip(db), $($options)*)]
                async fn reads(db: &mut SqliteConnection, name: &str) -> sqlx::Result<i64> {
                    sqlx::query_scalar(COUNT_READ_QUERY).bind(name).fetch_one(db).await
                }
                assert_read_once!(inline: true, |db| reads(&mut db.acquire().await.unwrap(), "a"));
            }

            #[tokio::test]
            async fn transaction_is_inline() {
                #[stampede_cached(skip(db), $($options)*)]
                async fn reads(db: &mut Transaction<'_, Sqlite>, name: &str) -> sqlx::Result<i64> {
                    sqlx::query_scalar(COUNT_READ_QUERY).bind(name).fetch_one(&mut **db).await
                }
                assert_read_once!(inline: true, |db| reads(&mut db.begin().await.unwrap(), "a"));
            }

            #[tokio::test]
            async fn impl_executor_is_inline() {
                #[stampede_cached(skip(db), $($options)*)]
                async fn reads(db: impl SqliteExecutor<'_>, name: &str) -> sqlx::Result<i64> {
                    sqlx::query_scalar(COUNT_READ_QUERY).bind(name).fetch_one(db).await
                }
                assert_read_once!(inline: true, |db| reads(&db, "a"));
            }

            #[tokio::test]
            async fn named_cache_is_shared_by_pool_and_connection() {
                static READS: stampede_cached::Cache<String, i64> = stampede_cached::Cache::new();
                #[stampede_cached(skip(db), cache = READS, $($options)*)]
                async fn reads<'e, E: Executor<'e, Database = Sqlite>>(db: E, name: &str) -> sqlx::Result<i64> {
                    sqlx::query_scalar(COUNT_READ_QUERY).bind(name).fetch_one(db).await
                }
                assert_read_once!(inline: true, |db| async {
                    reads(&mut *db.acquire().await?, "a").await?;
                    reads(&db, "a").await
                });
            }

            #[tokio::test]
            async fn row_not_found_is_cached_as_negative_entry() {
                #[stampede_cached(skip(db), negative = "60s", not_found = sqlx::Error::RowNotFound, $($options)*)]
                async fn reads(db: &SqlitePool, name: &str) -> sqlx::Result<i64> {
                    sqlx::query_scalar(COUNT_READ_QUERY).bind(name).fetch_one(db).await
                }
                let db = create_database().await;
                assert!(matches!(reads(&db, "b").await, Err(sqlx::Error::RowNotFound)));
                db.execute("INSERT INTO users VALUES ('b', 0)").await.unwrap();
                assert!(matches!(reads(&db, "b").await, Err(sqlx::Error::RowNotFound)));
            }
        }
    };
}

define_tests!(without_swr: ttl = "60s");
define_tests!(with_swr: ttl = "60s", swr = "30s");
