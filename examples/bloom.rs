//! Checks a Bloom filter before a table, so that nonexistent ids reach neither the table nor the
//! cache.
//!
//! ```text
//! cargo run --release --example bloom
//! ```

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fastbloom::AtomicBloomFilter;
use stampede_cached::{Cache, stampede_cached};
use tokio::sync::RwLock;

const USER_COUNT: u64 = 50_000;
const NONEXISTENT_ID_COUNT: u64 = 100_000;

/// A mock database table.
#[derive(Default)]
struct Table {
    rows: RwLock<HashMap<u64, String>>,
    query_count: AtomicU64,
}

#[derive(Clone)]
struct Users {
    table: Arc<Table>,
    /// Contains every id in the table, with a false positive rate of about 1%.
    id_filter: Arc<AtomicBloomFilter>,
    names: Cache<u64, String>,
}

impl Users {
    /// Builds the filter before the first lookup, because `exists` rejects every id that it lacks.
    async fn new(table: Arc<Table>) -> Self {
        let rows = table.rows.read().await;
        // A Bloom filter cannot grow, and its false positive rate rises above its capacity.
        let capacity = rows.len() * 5 / 4;
        let id_filter = AtomicBloomFilter::with_false_pos(0.01).expected_items(capacity);
        id_filter.insert_all(rows.keys());
        drop(rows);
        Self { table, id_filter: Arc::new(id_filter), names: Cache::new() }
    }

    /// `negative` caches the missing ids that pass the filter: false positives and deleted rows.
    #[stampede_cached(ttl = "10m", negative = "30s", exists = self.id_filter.contains(&id), cache = self.names)]
    async fn get_name(&self, id: u64) -> Option<String> {
        self.table.query_count.fetch_add(1, Ordering::Relaxed);
        self.table.rows.read().await.get(&id).cloned()
    }

    async fn create_user(&self, id: u64, name: &str) {
        // The filter is updated first, so that it never rejects the id of an existing row.
        self.id_filter.insert(&id);
        self.table.rows.write().await.insert(id, name.to_owned());
        // A lookup before the write may have stored a negative entry.
        self.names.invalidate(&id);
    }
}

async fn create_seeded_users() -> Users {
    let table = Table::default();
    let rows = (0..USER_COUNT).map(|id| (id, format!("user-{id}")));
    table.rows.write().await.extend(rows);
    Users::new(Arc::new(table)).await
}

/// Looks up each id, and returns the number of rows found and the number of queries.
async fn look_up_ids(users: &Users, ids: impl Iterator<Item = u64>) -> (u64, u64) {
    let get_query_count = || users.table.query_count.load(Ordering::Relaxed);
    let (initial_query_count, mut found_count) = (get_query_count(), 0);
    for id in ids {
        found_count += u64::from(users.get_name(id).await.is_some());
    }
    (found_count, get_query_count() - initial_query_count)
}

#[tokio::main]
async fn main() {
    let users = create_seeded_users().await;

    let (found_count, query_count) =
        look_up_ids(&users, USER_COUNT..USER_COUNT + NONEXISTENT_ID_COUNT).await;
    println!(
        "{NONEXISTENT_ID_COUNT} nonexistent ids: {found_count} found, {query_count} reached the table"
    );

    let (found_count, query_count) = look_up_ids(&users, 0..USER_COUNT).await;
    println!("{USER_COUNT} existing ids: {found_count} found, {query_count} reached the table");

    println!("id {USER_COUNT} before it is created: {:?}", users.get_name(USER_COUNT).await);
    users.create_user(USER_COUNT, "new-user").await;
    println!("id {USER_COUNT} after it is created: {:?}", users.get_name(USER_COUNT).await);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn filter_rejects_98_percent_of_nonexistent_ids_and_no_existing_id() {
        let users = create_seeded_users().await;
        let (found_count, query_count) =
            look_up_ids(&users, USER_COUNT..USER_COUNT + NONEXISTENT_ID_COUNT).await;
        assert_eq!(found_count, 0);
        assert!(query_count < NONEXISTENT_ID_COUNT / 50, "{query_count} queries");
        assert_eq!(look_up_ids(&users, 0..1_000).await, (1_000, 1_000));
    }

    #[tokio::test]
    async fn created_row_is_found_after_filter_rejection_or_negative_entry() {
        let users = create_seeded_users().await;
        let (unknown, false_positive) = (USER_COUNT, USER_COUNT + 1);
        users.id_filter.insert(&false_positive);
        for id in [unknown, false_positive] {
            assert_eq!(users.get_name(id).await, None);
            users.create_user(id, "new-user").await;
            assert_eq!(users.get_name(id).await.as_deref(), Some("new-user"));
        }
    }
}
