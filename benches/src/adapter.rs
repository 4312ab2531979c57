//! A common interface to the cached functions under test.
//!
//! Dynamic dispatch occurs once per batch; the loop over the batch is monomorphised.

use std::hint::black_box;
use std::pin::Pin;
use std::time::{Duration, Instant};

use crate::origin::Value;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Adapters are leaked: they model statics, and each benchmark has its own process.
pub(crate) type AdapterRef<K> = &'static dyn Adapter<K>;

#[derive(Clone, Copy)]
pub(crate) enum Operation<K> {
    Call(K),
    Invalidate(K),
}

pub(crate) trait Adapter<K>: Sync {
    fn get_name(&self) -> &'static str;
    /// Makes one call, and returns `None` if it fails.
    fn call(&self, key: K) -> BoxFuture<'_, Option<u64>>;
    fn run_operations<'a>(&'a self, operations: &'a [Operation<K>]) -> BoxFuture<'a, ()>;
    /// Returns the duration of each operation, including one clock read.
    fn time_operations<'a>(
        &'a self,
        operations: &'a [Operation<K>],
    ) -> BoxFuture<'a, Vec<Duration>>;
}

pub(crate) fn create_adapter<K, V, E, C, I>(
    name: &'static str,
    call: impl Fn(K) -> C + Sync + 'static,
    invalidate: impl Fn(K) -> I + Sync + 'static,
) -> AdapterRef<K>
where
    K: Copy + Send + Sync + 'static,
    V: Value,
    C: Future<Output = Result<V, E>> + Send,
    I: Future<Output = ()> + Send,
{
    leak(ClosureAdapter { name, call, invalidate })
}

/// The `invalidate` function of an adapter whose benchmarks never invalidate.
pub(crate) async fn reject_invalidation<K>(_: K) {
    unreachable!("this adapter does not support `Operation::Invalidate`");
}

pub(crate) fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

struct ClosureAdapter<C, I> {
    name: &'static str,
    call: C,
    invalidate: I,
}

impl<K, V, E, Call, C, Invalidate, I> Adapter<K> for ClosureAdapter<Call, Invalidate>
where
    K: Copy + Send + Sync + 'static,
    V: Value,
    Call: Fn(K) -> C + Sync,
    C: Future<Output = Result<V, E>> + Send,
    Invalidate: Fn(K) -> I + Sync,
    I: Future<Output = ()> + Send,
{
    fn get_name(&self) -> &'static str {
        self.name
    }

    fn call(&self, key: K) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async move { (self.call)(key).await.ok().map(|value| value.get_number()) })
    }

    fn run_operations<'a>(&'a self, operations: &'a [Operation<K>]) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            for &operation in operations {
                match operation {
                    Operation::Call(key) => _ = black_box((self.call)(key).await.ok()),
                    Operation::Invalidate(key) => (self.invalidate)(key).await,
                }
            }
        })
    }

    fn time_operations<'a>(
        &'a self,
        operations: &'a [Operation<K>],
    ) -> BoxFuture<'a, Vec<Duration>> {
        Box::pin(async move {
            // The vector is initialised first, so that no page fault occurs between two clock
            // reads.
            let mut times = vec![Duration::MAX; operations.len()];
            let mut before = Instant::now();
            for (&operation, time) in operations.iter().zip(&mut times) {
                match operation {
                    Operation::Call(key) => _ = black_box((self.call)(key).await.ok()),
                    Operation::Invalidate(key) => (self.invalidate)(key).await,
                }
                let after = Instant::now();
                *time = after - std::mem::replace(&mut before, after);
            }
            times
        })
    }
}
