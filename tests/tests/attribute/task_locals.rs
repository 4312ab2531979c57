//! A body sees the task-local that its `key` read, however the key reads it.

use std::cell::Cell;
use std::ops::{Add, Deref};
use std::time::Duration;

use async_trait::async_trait;
use stampede_cached::{bypass, propagate_task_local, stampede_cached};
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::harness::*;

tokio::task_local! {
    static TENANT: u8;
    /// `propagate_task_local` affects the whole process, so the tests that call it use this one.
    static REGION: u8;
}

const DEFAULT_TENANT: u8 = 0;

fn get_tenant() -> u8 {
    TENANT.try_get().unwrap_or(DEFAULT_TENANT)
}

fn try_get_tenant() -> Result<u8, String> {
    TENANT.try_get().map_err(|error| error.to_string())
}

async fn fetch_tenant() -> u8 {
    yield_now().await;
    get_tenant()
}

macro_rules! await_tenant {
    () => {
        fetch_tenant().await
    };
}

/// Reads the tenant through `Deref`, `Add` or a method.
#[derive(Clone, Copy)]
struct CurrentTenant;

static CURRENT_TENANT: CurrentTenant = CurrentTenant;

impl CurrentTenant {
    fn get_id(&self) -> u8 {
        get_tenant()
    }
}

impl Deref for CurrentTenant {
    type Target = (u8,);

    fn deref(&self) -> &(u8,) {
        &[(0,), (1,), (2,)][usize::from(get_tenant())]
    }
}

impl Add<u8> for CurrentTenant {
    type Output = u8;

    fn add(self, offset: u8) -> u8 {
        get_tenant() + offset
    }
}

/// Asserts that each of two tenants loads once and receives its own id, with inline loads as a result.
fn assert_isolates_tenants<F: Future<Output = u8> + Send>(call: impl Fn() -> F) {
    run_scenario(async || {
        let call_as = |tenant| TENANT.scope(tenant, call());
        for _ in 0..2 {
            assert_eq!(tokio::join!(call_as(1), call_as(2), call_as(1), call_as(2)), (1, 2, 1, 2));
        }
        assert_eq!((get_load_count(), get_execution_mode()), (2, Inline));
    });
}

macro_rules! test_keys {
    ($($test:ident: |$current:ident| $key:expr;)*) => {$(
        #[test]
        fn $test() {
            #[stampede_cached(ttl = "60s", swr = get_swr(), key = $key)]
            async fn get_row($current: CurrentTenant) -> Result<u8, String> {
                let tenant_at_start = get_tenant();
                simulate_load(()).await;
                assert_eq!(get_tenant(), tenant_at_start);
                Ok(tenant_at_start)
            }
            assert_isolates_tenants(|| async { get_row(CurrentTenant).await.unwrap() });
        }
    )*};
}

test_keys! {
    key_reads_task_local_in_call: |current| (get_tenant(), 7);
    key_reads_task_local_in_method: |current| current.get_id();
    key_reads_task_local_in_macro: |current| format!("{}", get_tenant());
    key_reads_task_local_in_operator: |current| current + 1;
    key_reads_task_local_in_deref: |current| *current;
    key_reads_task_local_in_field_of_static: |current| CURRENT_TENANT.0;
    key_reads_task_local_in_block: |current| { let tenant = get_tenant(); [tenant] };
    key_reads_task_local_after_await: |current| fetch_tenant().await;
    key_reads_task_local_after_await_in_macro: |current| await_tenant!();
    key_panics_without_task_local: |current| TENANT.get();
    key_panics_after_await_without_task_local: |current| (fetch_tenant().await, TENANT.get());
    key_returns_error_without_task_local: |current| try_get_tenant()?;
    key_returns_value_without_task_local: |current| match try_get_tenant() { Ok(id) => id, Err(_) => return Ok(9) };
}

#[derive(Clone, Debug)]
struct Service {
    shard: u8,
}

impl Service {
    #[stampede_cached(ttl = "60s", swr = get_swr(), key = (self.shard, get_tenant(), name))]
    async fn get_row(&self, name: &str) -> u8 {
        simulate_load(get_tenant() * self.shard).await
    }

    #[stampede_cached(ttl = "60s", swr = get_swr(), key = format!("{self:?}{}", get_tenant()))]
    async fn get_formatted_row(&self) -> u8 {
        simulate_load(get_tenant()).await
    }

    #[stampede_cached(ttl = "60s", swr = get_swr(), key = get_tenant())]
    fn create_row_future(&self) -> impl Future<Output = u8> + Send {
        let tenant = get_tenant();
        simulate_load(tenant)
    }
}

#[async_trait]
trait Repository {
    async fn find_row(&self) -> u8;
}

#[async_trait]
impl Repository for Service {
    #[stampede_cached(ttl = "60s", swr = get_swr(), key = (self.shard, get_tenant()))]
    async fn find_row(&self) -> u8 {
        simulate_load(get_tenant() * self.shard).await
    }
}

#[test]
fn method_key_reads_task_local() {
    let service = Service { shard: 1 };
    assert_isolates_tenants(|| service.get_row("a"));
    assert_isolates_tenants(|| service.get_formatted_row());
    assert_isolates_tenants(|| service.create_row_future());
    assert_isolates_tenants(|| service.find_row());
}

#[test]
fn key_without_task_local_remains_spawned() {
    static CACHE: stampede_cached::Cache<(u8, String), usize> = stampede_cached::Cache::new();
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = CACHE, key = (1, name.to_lowercase()))]
    async fn with_inferred_type(name: &str) -> usize {
        simulate_load(name.len()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), key = id.get())]
    async fn with_non_sync_argument(id: Cell<u8>) -> u8 {
        simulate_load(id.into_inner()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), key = { yield_now().await; id })]
    async fn with_await(id: u8) -> u8 {
        simulate_load(id).await
    }
    assert_caches_result(Spawned, 2, || with_inferred_type("Ab"));
    assert_caches_result(Spawned, 1, || with_non_sync_argument(Cell::new(1)));
    assert_caches_result(Spawned, 1, || with_await(1));
}

#[test]
fn default_tenant_is_spawned_until_first_mismatch() {
    let service = Service { shard: 1 };
    run_scenario(async || {
        assert_eq!((service.get_row("a").await, get_execution_mode()), (DEFAULT_TENANT, Spawned));
        assert_eq!(
            (TENANT.scope(1, service.get_row("a")).await, get_execution_mode()),
            (1, Inline)
        );
        assert_eq!((service.get_row("a").await, get_load_count()), (DEFAULT_TENANT, 2));
    });
}

#[test]
fn bypassed_and_nested_calls_see_task_local() {
    #[stampede_cached(ttl = "60s", key = get_tenant())]
    async fn get_page() -> u8 {
        Service { shard: 1 }.get_row("a").await
    }
    run_scenario(async || {
        for tenant in [1, 2] {
            assert_eq!(TENANT.scope(tenant, bypass(get_page())).await, tenant);
            assert_eq!(TENANT.scope(tenant, get_page()).await, tenant);
        }
    });
}

#[test]
fn background_refresh_with_different_key_is_discarded() {
    static ROWS: stampede_cached::Cache<u8, u8> = stampede_cached::Cache::new();
    #[stampede_cached(ttl = "60s", swr = "1h", cache = ROWS, key = get_tenant())]
    async fn get_row() -> u8 {
        simulate_load(get_tenant()).await
    }
    run_scenario(async || {
        get_row().await;
        // An inserted entry makes a refresh the first load of this tenant.
        ROWS.insert(1, 1);
        sleep(Duration::from_secs(61)).await;
        assert_eq!(TENANT.scope(1, get_row()).await, 1);
        sleep(Duration::from_secs(1)).await;
        assert_eq!((get_load_count(), get_execution_mode()), (1, Inline));
        assert_eq!((TENANT.scope(1, get_row()).await, get_load_count()), (1, 2));
    });
}

#[test]
fn refresh_ahead_never_stores_default_tenant_value() {
    #[stampede_cached(ttl = "60s", refresh_ahead, key = get_tenant())]
    async fn get_row() -> u8 {
        simulate_load(get_tenant()).await
    }
    run_scenario(async || {
        for _ in 0..10 {
            assert_eq!(TENANT.scope(1, get_row()).await, 1);
            sleep(Duration::from_secs(25)).await;
        }
    });
}

#[test]
fn inline_false_is_spawned() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), inline = false, key = name.len())]
    async fn get_length(name: &str) -> usize {
        simulate_load(name.len()).await
    }
    assert_caches_result(Spawned, 2, || get_length("ab"));
}

#[test]
#[should_panic = "call `propagate_task_local`"]
fn inline_false_panics_when_key_differs_in_task() {
    #[stampede_cached(ttl = "60s", inline = false, key = get_tenant())]
    async fn get_row() -> u8 {
        get_tenant()
    }
    run_scenario(async || _ = TENANT.scope(1, get_row()).await);
}

#[test]
fn propagated_task_local_keeps_function_spawned() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), inline = false, key = REGION.get())]
    async fn get_row() -> u8 {
        simulate_load(REGION.get()).await
    }
    propagate_task_local(&REGION);
    assert_caches_result(Spawned, 1, || REGION.scope(1, get_row()));
    assert_load_count(2, (1, 2), async || {
        tokio::join!(REGION.scope(1, get_row()), REGION.scope(2, get_row()))
    });
}

#[test]
fn propagated_task_local_reaches_nested_calls_and_refresh_ahead() {
    #[stampede_cached(ttl = "0s", key = REGION.get())]
    async fn get_row() -> u8 {
        simulate_load(REGION.get()).await
    }
    #[stampede_cached(ttl = "60s", refresh_ahead, key = REGION.get())]
    async fn get_page() -> u8 {
        get_row().await
    }
    propagate_task_local(&REGION);
    run_scenario(async || {
        let get_pages =
            async || tokio::join!(REGION.scope(1, get_page()), REGION.scope(2, get_page()));
        assert_eq!(get_pages().await, (1, 2));
        sleep(Duration::from_secs(90)).await;
        assert_eq!(get_load_count(), 4);
        assert_eq!((get_pages().await, get_load_count()), ((1, 2), 4));
    });
}

#[test]
fn unpropagated_task_local_is_detected_beside_propagated_one() {
    #[stampede_cached(ttl = "60s", key = (REGION.get(), get_tenant()))]
    async fn get_row() -> u8 {
        simulate_load(get_tenant() * REGION.get()).await
    }
    propagate_task_local(&REGION);
    assert_isolates_tenants(|| REGION.scope(1, get_row()));
}
