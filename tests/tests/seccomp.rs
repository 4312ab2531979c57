//! A process that sandboxes itself after its first cached call. This file has one test, since the
//! test counts the threads of the process.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

use std::sync::Arc;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use stampede_cached::{Cache, stampede_cached};

fn count_threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

/// Makes `membarrier` fail with `EPERM` on the current thread.
fn deny_membarrier() {
    let filter = SeccompFilter::new(
        [(libc::SYS_membarrier, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn invalidate_drops_value_after_membarrier_is_denied() {
    static CACHE: Cache<u64, Arc<u64>> = Cache::new();
    #[stampede_cached(ttl = "60s", cache = CACHE, inline)]
    async fn get_row(id: u64) -> Arc<u64> {
        Arc::new(id)
    }

    let thread_count = count_threads();
    get_row(0).await;
    // The thread that registers for `membarrier` exits when it has done so.
    while count_threads() > thread_count {
        std::thread::yield_now();
    }
    deny_membarrier();

    for id in 0..3 {
        let row = get_row(id).await;
        assert_eq!(Arc::strong_count(&row), 2);
        CACHE.invalidate(&id);
        assert_eq!(Arc::strong_count(&row), 1);
    }
}
