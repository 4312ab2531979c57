//! Functions that return a future, and functions that call themselves.

use std::future::ready;
use std::pin::Pin;

use async_recursion::async_recursion;
use stampede_cached::stampede_cached;

use crate::harness::*;

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

#[test]
fn function_may_return_impl_future() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    fn block(name: &str) -> impl Future<Output = anyhow::Result<u8>> + Send {
        async move { Ok(simulate_load(name.parse()?).await) }
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    fn forwarded(name: String) -> impl Future<Output = usize> + 'static {
        let length = name.len();
        simulate_load(length)
    }
    assert_caches_result(Spawned, 1, || async { block("1").await.unwrap() });
    assert_caches_result(Spawned, 2, || forwarded("ab".to_owned()));
}

#[test]
fn function_may_return_one_of_several_boxed_futures() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    fn f(name: &str) -> BoxFuture<'_, usize> {
        if name.is_empty() {
            return Box::pin(ready(0));
        }
        Box::pin(async move { simulate_load(name.len()).await })
    }
    assert_caches_result(Spawned, 2, || f("ab"));
}

fn assert_fibonacci_is_memoized<F: Future<Output = u64> + Send>(
    mode: ExecutionMode,
    fibonacci: impl Fn(u64) -> F,
) {
    run_scenario(async || {
        assert_eq!(fibonacci(20).await, 6765);
        assert_eq!((get_load_count(), get_execution_mode()), (21, mode));
    });
}

#[test]
fn recursion_through_box_pin_is_inline() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn fib(n: u64) -> u64 {
        if simulate_load(n).await < 2 {
            n
        } else {
            Box::pin(fib(n - 1)).await + Box::pin(fib(n - 2)).await
        }
    }
    assert_fibonacci_is_memoized(Inline, fib);
}

#[test]
fn recursion_through_async_recursion_is_spawned_in_either_order() {
    #[async_recursion]
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn above(n: u64) -> u64 {
        if simulate_load(n).await < 2 { n } else { above(n - 1).await + above(n - 2).await }
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    #[async_recursion]
    async fn below(n: u64) -> u64 {
        if simulate_load(n).await < 2 { n } else { below(n - 1).await + below(n - 2).await }
    }
    assert_fibonacci_is_memoized(Spawned, above);
    assert_fibonacci_is_memoized(Spawned, below);
}

#[test]
fn inline_accepts_mutual_recursion() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), inline)]
    async fn fib(n: u64) -> u64 {
        if simulate_load(n).await < 2 { n } else { Box::pin(sum_previous_two(n)).await }
    }
    async fn sum_previous_two(n: u64) -> u64 {
        fib(n - 1).await + fib(n - 2).await
    }
    assert_fibonacci_is_memoized(Inline, fib);
}

#[test]
fn call_to_other_function_with_same_name_is_not_recursion() {
    mod db {
        pub(super) async fn user(id: u8) -> u8 {
            super::simulate_load(id).await
        }
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn user(id: u8) -> u8 {
        db::user(id).await
    }
    assert_caches_result(Spawned, 1, || user(1));
}

#[test]
fn sync_future_remains_sync() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    fn spawned(name: &str) -> impl Future<Output = usize> + Send + Sync {
        simulate_load(name.len())
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), inline)]
    fn inline(name: &str) -> impl Future<Output = usize> + Send + Sync {
        simulate_load(name.len())
    }
    assert_caches_result(Spawned, 2, || spawned("ab"));
    assert_caches_result(Inline, 2, || inline("ab"));
}
