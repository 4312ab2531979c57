//! The arguments that an option's expression may read, and the fixes that the compile errors suggest.

use std::time::Duration;

use stampede_cached::{Cache, stampede_cached};
use tokio::time::sleep;

use crate::harness::*;

/// Asserts that the entry of key 1 expires before 15 s, and that of key 2 after.
fn assert_ttl_depends_on_key(call: impl AsyncFn(u32)) {
    run_scenario(async || {
        tokio::join!(call(1), call(2));
        sleep(Duration::from_secs(15)).await;
        call(2).await;
        assert_eq!(get_load_count(), 2);
        call(1).await;
        assert_eq!(get_load_count(), 3);
    });
}

#[test]
fn ttl_closure_reads_argument_returned_in_value() {
    #[derive(Clone)]
    struct Row {
        ttl: Duration,
    }
    #[stampede_cached(ttl = |value| value.ttl, beta = 0)]
    async fn get_row(value: u32) -> Row {
        simulate_load(Row { ttl: Duration::from_secs(10) * value }).await
    }
    assert_ttl_depends_on_key(async |id| _ = get_row(id).await);
}

#[test]
fn ttl_closure_owns_copy_of_skipped_argument() {
    #[stampede_cached(ttl = { let setting = *base; move |value| setting * *value }, beta = 0, skip(base))]
    async fn get_row(base: &Duration, id: u32) -> u32 {
        simulate_load(id).await
    }
    assert_ttl_depends_on_key(async |id| _ = get_row(&Duration::from_secs(10), id).await);
}

#[test]
fn per_cache_option_may_shadow_key_argument() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), capacity = [4, 5].iter().map(|id| id * 2).sum())]
    async fn get_row(id: u8) -> u8 {
        simulate_load(id).await
    }
    assert_caches_result(Spawned, 1, || get_row(1));
}

#[test]
fn field_with_name_of_generic_argument_does_not_put_it_in_key() {
    static ROWS: Cache<u8, u8> = Cache::new();
    #[derive(Clone)]
    struct Query {
        db: u8,
    }
    #[stampede_cached(ttl = "60s", cache = ROWS, key = query.db)]
    async fn get_row(db: impl Into<u8>, query: Query) -> u8 {
        simulate_load(db.into() + query.db).await
    }
    assert_load_count(1, [3, 3], async || {
        [get_row(1, Query { db: 2 }).await, get_row(false, Query { db: 2 }).await]
    });
}
