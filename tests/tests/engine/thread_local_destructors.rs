//! Cache operations in a thread-local's destructor, where a panic aborts the process.

use crate::prelude::*;

use std::cell::RefCell;

use futures_executor::block_on;

type Rows = Cache<u64, u64>;

#[stampede_cached(ttl = "1h", cache = cache, tags = [format!("thread-local {id}")])]
async fn get(cache: &Rows, id: u64) -> u64 {
    id
}

#[stampede_cached(ttl = "1h", skip(rows), cache = cache)]
async fn get_outer(cache: &Rows, rows: &Rows, id: u64) -> u64 {
    get(rows, id).await
}

struct RunOnDrop(Option<Box<dyn FnOnce()>>);

impl Drop for RunOnDrop {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Runs `operation` in a thread-local's destructor, on a cache that contains keys 1 and 2.
///
/// Destructors run in reverse order of initialisation, so the two orders cover the library's and
/// tokio's thread-locals both before and after their destruction.
fn run_in_destructor(operation: fn(&Rows), check: fn(&Rows)) {
    thread_local!(static DESTRUCTOR: RefCell<Option<RunOnDrop>> = const { RefCell::new(None) });
    // Tokio's clock reads tokio's thread-local only after some runtime in the process has paused.
    create_paused_runtime().block_on(get(&Cache::new(), 0));
    for is_registered_first in [true, false] {
        let cache = Rows::new();
        let thread_cache = cache.clone();
        let thread = std::thread::spawn(move || {
            if is_registered_first {
                DESTRUCTOR.set(None);
            }
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
            runtime.unwrap().block_on(async {
                for id in [1, 2, 1] {
                    observe(get_outer(&Cache::new(), &thread_cache, id)).await;
                }
            });
            DESTRUCTOR.set(Some(RunOnDrop(Some(Box::new(move || operation(&thread_cache))))));
        });
        thread.join().unwrap();
        check(&cache);
    }
}

#[test]
fn invalidation_and_expiry_work_in_destructor() {
    let operations: [fn(&Rows); 6] = [
        |cache| _ = cache.invalidate(&1),
        |cache| _ = cache.expire(&1),
        |cache| _ = cache.invalidate_all(),
        |cache| _ = cache.expire_all(),
        |_| _ = invalidate_tag("thread-local 1"),
        |_| _ = expire_tag("thread-local 1"),
    ];
    for operation in operations {
        run_in_destructor(operation, |cache| assert_eq!(cache.peek(&1), None));
    }
}

#[test]
fn peek_stats_and_insert_work_in_destructor() {
    run_in_destructor(
        |cache| _ = cache.insert(3, cache.peek(&2).unwrap_or(0) * 10 + cache.stats().misses),
        |cache| assert_eq!(cache.peek(&3), Some(22)),
    );
}

#[test]
fn hit_and_nested_miss_work_in_destructor() {
    run_in_destructor(
        |cache| {
            // `block_on` uses thread-locals of its own, and these calls never suspend.
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            _ = pin!(get(cache, 2)).poll(&mut context);
            _ = pin!(get_outer(&Cache::new(), cache, 3)).poll(&mut context);
        },
        |cache| assert_eq!((cache.peek(&3), block_on(get(cache, 3))), (Some(3), 3)),
    );
}
