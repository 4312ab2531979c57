//! Call graphs that overflow the stack if the library recurses over them, and time out if its work
//! is quadratic.

use crate::prelude::*;

/// A debug build has slower loads and larger stack frames.
const DEPTH: u64 = if cfg!(debug_assertions) { 20_000 } else { 100_000 };

type Levels = Cache<u64, u64>;

/// Calls the level below. Level zero reads the origin.
#[stampede_cached(ttl = "1h", swr = "1m", capacity = 200_000, skip(db), cache = cache)]
fn get_level(db: MockOrigin, cache: Levels, level: u64) -> BoxFuture<'static, u64> {
    Box::pin(async move {
        match level {
            0 => db.read().await.unwrap(),
            _ => get_level(db, cache, level - 1).await,
        }
    })
}

#[tokio::test(start_paused = true)]
async fn expiry_and_invalidation_traverse_deep_chain() {
    let (db, cache) = (MockOrigin::new(Duration::ZERO), Cache::new());
    assert_eq!(get_level(db.clone(), cache.clone(), DEPTH).await, 1);
    cache.expire(&0);
    assert_eq!(cache.peek(&DEPTH), Some(1));
    advance(secs(61)).await;
    assert_eq!(cache.peek(&DEPTH), None);

    db.set_value(2);
    assert_eq!(get_level(db, cache.clone(), DEPTH).await, 2);
    cache.invalidate(&0);
    assert_eq!(cache.peek(&DEPTH), None);
}

#[test]
fn chain_retained_only_by_its_top_entry_is_dropped_iteratively() {
    #[stampede_cached(ttl = "1h", capacity = 2, skip(_tracker), cache = cache)]
    fn get(cache: Levels, level: u64, _tracker: Arc<()>) -> BoxFuture<'static, u64> {
        Box::pin(
            async move { if level == 0 { 0 } else { get(cache, level - 1, _tracker).await + 1 } },
        )
    }
    let tracker = Arc::new(());
    create_paused_runtime().block_on(async {
        let cache = Cache::new();
        assert_eq!(get(cache.clone(), DEPTH, tracker.clone()).await, DEPTH);
        assert_eq!(cache.peek(&DEPTH), Some(DEPTH));
    });
    assert_eq!(Arc::strong_count(&tracker), 1);
}

#[test]
fn runtime_is_dropped_during_deep_recursion() {
    let (db, cache) = (MockOrigin::new(secs(10)), Cache::new());
    create_paused_runtime().block_on(async {
        spawn(get_level(db.clone(), cache.clone(), DEPTH));
        run_until_idle().await;
        assert_eq!(cache.stats().loads_running, DEPTH + 1);
    });
    assert_eq!((cache.stats().loads_running, db.get_active_count()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn invalidation_reaches_many_direct_dependents() {
    static PAGES: Levels = Cache::new();
    #[stampede_cached(ttl = "1h", capacity = 200_000, skip(db, settings), cache = PAGES)]
    async fn get_page(db: &MockOrigin, settings: &Levels, _id: u64) -> u64 {
        get_level(db.clone(), settings.clone(), 0).await
    }
    let (_guard, db, settings) = (isolate(), MockOrigin::new(Duration::ZERO), Cache::new());
    for id in 0..DEPTH {
        get_page(&db, &settings, id).await;
    }
    assert_eq!(PAGES.stats().entries, DEPTH);
    settings.invalidate(&0);
    assert!((0..DEPTH).all(|id| PAGES.peek(&id).is_none()));
}
