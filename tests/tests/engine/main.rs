//! The engine's guarantees, through the attribute.
//!
//! `both_modes` is compiled twice. Its functions take a `&Db`, which is `Clone` the first time and not
//! the second, so the same tests cover spawned and inline loads with no change to the attribute.

mod background;
mod deep_chains;
mod dependency_edges;
mod idle_runtimes;
mod liveness;
mod no_runtime;
mod pending_inserts;
mod refresh_ahead;
mod refresh_ahead_liveness;
mod refresh_queue;
mod runtimes;
mod shutdown;
mod spawned_only;
mod stall_detection;
mod task_local_propagation;
mod thread_local_destructors;

macro_rules! define_mode {
    ($mode:ident, $inline:literal $(, $clone:ident)?) => {
        #[path = "."]
        mod $mode {
            use stampede_cached_tests::MockOrigin;

            const INLINE: bool = $inline;

            $(#[derive($clone)])?
            struct Db(MockOrigin);

            impl std::ops::Deref for Db {
                type Target = MockOrigin;

                fn deref(&self) -> &MockOrigin {
                    &self.0
                }
            }

            /// Creates a mock database. It is leaked so that spawned tasks can borrow it.
            fn create_mock_db(latency_in_millis: u64) -> &'static Db {
                let latency = std::time::Duration::from_millis(latency_in_millis);
                Box::leak(Box::new(Db(MockOrigin::new(latency))))
            }

            #[allow(clippy::duplicate_mod)]
            mod both_modes;
        }
    };
}

define_mode!(spawned, false, Clone);
define_mode!(inline, true);

mod prelude {
    pub(crate) use std::pin::pin;
    pub(crate) use std::sync::Arc;
    pub(crate) use std::time::Duration;

    pub(crate) use anyhow::Result;
    pub(crate) use stampede_cached::*;
    pub(crate) use stampede_cached_tests::*;
    pub(crate) use tokio::spawn;
    pub(crate) use tokio::time::{Instant, advance, sleep, timeout};

    /// Extracts the library's `Error` from a cached function's error.
    pub(crate) fn unwrap_cache_error<T: std::fmt::Debug>(result: Result<T>) -> Error {
        result.unwrap_err().downcast().unwrap()
    }
}
