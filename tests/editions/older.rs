//! The attribute in editions before 2024, in a crate that renames the library.

use std::future::Future;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Mutex;

use renamed::stampede_cached;

mod facade {
    pub(crate) use renamed as caching;
}

#[derive(Clone, Hash, PartialEq, Eq)]
struct Service(u32);

impl Service {
    #[stampede_cached(ttl = "60s", skip(loads), crate = renamed)]
    async fn inline(&self, loads: &AtomicU32, gen: &str) -> Option<u32> {
        loads.fetch_add(1, Relaxed);
        Some(self.0 + gen.parse::<u32>().ok()?)
    }

    #[stampede_cached(ttl = "60s", swr = "30s", key = (self.0, name.trim()), crate = crate::facade::caching)]
    async fn spawned(&self, loads: &'static AtomicU32, name: &str) -> Option<u32> {
        loads.fetch_add(1, Relaxed);
        Some(self.0 + name.parse::<u32>().ok()?)
    }

    #[stampede_cached(ttl = "60s", skip(loads), crate = "renamed")]
    fn future(self, loads: &'static AtomicU32) -> impl Future<Output = u32> {
        loads.fetch_add(1, Relaxed);
        async move { self.0 }
    }
}

#[tokio::test(start_paused = true)]
async fn each_function_loads_once() {
    static LOADS: AtomicU32 = AtomicU32::new(0);
    for _ in 0..2 {
        assert_eq!(Service(1).inline(&LOADS, "2").await, Some(3));
        assert_eq!(Service(1).spawned(&LOADS, "2").await, Some(3));
        assert_eq!(Service(1).future(&LOADS).await, 1);
    }
    assert_eq!(LOADS.load(Relaxed), 3);
}

#[tokio::test(start_paused = true)]
async fn macro_may_name_library_through_its_own_crate() {
    macro_rules! counter {
        ($name:ident) => {
            #[stampede_cached(ttl = "60s", crate = $crate::facade::caching)]
            async fn $name(step: u32) -> u32 {
                static COUNT: AtomicU32 = AtomicU32::new(0);
                COUNT.fetch_add(step, Relaxed)
            }
        };
    }
    counter!(count);
    assert_eq!([count(1).await, count(1).await, count(2).await], [0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn body_keeps_temporary_scopes_of_its_edition() {
    #[stampede_cached(ttl = "60s", crate = renamed)]
    async fn is_locked_in_else() -> bool {
        static SLOT: Mutex<Option<bool>> = Mutex::new(None);
        if let Some(value) = *SLOT.lock().unwrap() {
            value
        } else {
            SLOT.try_lock().is_err()
        }
    }
    assert!(is_locked_in_else().await);
}
