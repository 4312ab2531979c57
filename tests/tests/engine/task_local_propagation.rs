//! `propagate_task_local`.

use crate::prelude::*;

tokio::task_local! {
    static TENANT: u64;
    static LOCALE: String;
    static UNREGISTERED: u64;
}

const NO_TENANT: u64 = u64::MAX;

fn get_tenant() -> u64 {
    TENANT.try_get().unwrap_or(NO_TENANT)
}

fn register_task_locals() {
    propagate_task_local(&TENANT);
    propagate_task_local(&LOCALE);
}

#[stampede_cached(ttl = "60s", swr = "1h", cache = cache)]
async fn read_tenant(cache: &Cache<u64, u64>, _id: u64) -> u64 {
    sleep(millis(10)).await;
    get_tenant()
}

#[tokio::test(start_paused = true)]
async fn spawned_load_gets_caller_value_or_none() {
    register_task_locals();
    let cache = Cache::new();
    let tenants = tokio::join!(
        TENANT.scope(1, read_tenant(&cache, 1)),
        read_tenant(&cache, 2),
        TENANT.scope(3, read_tenant(&cache, 3)),
    );
    assert_eq!((tenants, cache.stats().inline), ((1, NO_TENANT, 3), false));
}

#[tokio::test(start_paused = true)]
async fn nested_load_gets_every_registered_task_local_and_no_other() {
    #[stampede_cached(ttl = "60s")]
    async fn get_inner() -> (u64, String, bool) {
        (TENANT.get(), LOCALE.get(), UNREGISTERED.try_get().is_ok())
    }
    #[stampede_cached(ttl = "60s")]
    async fn get_outer() -> (u64, String, bool) {
        get_inner().await
    }
    register_task_locals();
    let call = TENANT.scope(7, LOCALE.scope("fr".to_owned(), UNREGISTERED.scope(1, get_outer())));
    assert_eq!(call.await, (7, "fr".to_owned(), false));
}

#[tokio::test(start_paused = true)]
async fn propagated_value_is_not_part_of_key() {
    register_task_locals();
    let cache = Cache::new();
    TENANT.scope(1, read_tenant(&cache, 0)).await;
    assert_eq!(TENANT.scope(2, read_tenant(&cache, 0)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn running_and_queued_refreshes_get_their_own_caller_value() {
    register_task_locals();
    let cache = Cache::new();
    for id in 0..200 {
        read_tenant(&cache, id).await;
    }
    cache.expire_all();
    for id in 0..200 {
        assert_eq!(TENANT.scope(id, read_tenant(&cache, id)).await, NO_TENANT);
    }
    sleep(secs(1)).await;
    assert!((0..200).all(|id| cache.peek(&id) == Some(id)));
}

#[tokio::test(start_paused = true)]
async fn refresh_ahead_keeps_each_entry_value_and_function_stays_spawned() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "60s", refresh_ahead, key = get_tenant(), cache = CACHE)]
    async fn get_row() -> u64 {
        get_tenant()
    }
    register_task_locals();
    tokio::join!(TENANT.scope(1, get_row()), TENANT.scope(2, get_row()), get_row());
    sleep(secs(300)).await;
    assert!([1, 2, NO_TENANT].iter().all(|tenant| CACHE.peek(tenant) == Some(*tenant)));
    assert!(!CACHE.stats().inline);
}
