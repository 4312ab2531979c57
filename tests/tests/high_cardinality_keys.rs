//! Memory use with a million keys that are each read once, under default settings.

use allocation_counter::measure;
use stampede_cached::{Cache, Origin, invalidate_tag, stampede_cached};
use stampede_cached_tests::{millis, secs};
use tokio::time::{sleep, timeout};

static CACHE: Cache<u64, String> = Cache::new();
static DB: Origin = Origin::new("db").limit(100);

#[stampede_cached(ttl = "60s", negative = "60s", cache = CACHE, origin = DB, tags = [key.to_string()])]
async fn get(key: u64) -> anyhow::Result<Option<String>> {
    match key % 16 {
        0 => anyhow::bail!("failed"),
        1 => std::future::pending().await,
        2 => Ok(None),
        _ => Ok(Some("x".repeat(100))),
    }
}

async fn call_each_key(keys: std::ops::Range<u64>) {
    for key in keys {
        let result = timeout(millis(1), get(key)).await;
        assert_eq!(result.is_err(), key % 16 == 1);
        if key % 16 == 3 {
            CACHE.invalidate(&key);
            invalidate_tag(format!("unused {key}"));
        }
    }
}

#[test]
fn errors_cancellations_and_invalidations_keep_memory_bounded() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let measure_growth = |keys| measure(|| runtime.block_on(call_each_key(keys))).bytes_current;

    let baseline = measure_growth(100..100_000);
    let growth = measure_growth(100_000..1_000_100);
    assert!(growth < baseline / 10, "{growth} more bytes on top of {baseline}");
    let stats = CACHE.stats();
    assert!(stats.entries <= 10_000 && stats.loads_running == 64, "{stats}");

    let freed = -measure(|| runtime.block_on(async { sleep(secs(601)).await })).bytes_current;
    let stats = CACHE.stats();
    assert_eq!(
        (stats.entries, stats.loads_running, runtime.metrics().num_alive_tasks()),
        (0, 0, 0)
    );
    assert!(freed > baseline * 3 / 4, "{freed} bytes freed of {baseline}");
}
