use crate::prelude::*;

use futures_executor::block_on;

static CACHE: Cache<u64, u64> = Cache::new();

#[stampede_cached(ttl = "60s", swr = "1h", timeout = "1m", skip(db), cache = CACHE)]
async fn get(db: &MockOrigin, _key: u64) -> Result<u64> {
    Ok(db.read().await?)
}

#[test]
fn refresh_runs_in_caller() {
    let db = MockOrigin::new(Duration::ZERO);
    assert_eq!(block_on(get(&db, 1)).unwrap(), 1);
    db.set_value(2);
    assert_eq!(block_on(get(&db, 1)).unwrap(), 1);
    CACHE.expire(&1);
    assert_eq!(block_on(get(&db, 1)).unwrap(), 2);
}

#[test]
fn waiter_takes_over_when_leader_is_dropped() {
    let db = MockOrigin::new(Duration::ZERO);
    db.enqueue_behaviors([MockBehavior::Hang]);
    block_on(async {
        let (mut first, mut second) = (Box::pin(get(&db, 2)), pin!(get(&db, 2)));
        assert!(poll_once(first.as_mut()).await.is_pending());
        assert!(poll_once(second.as_mut()).await.is_pending());
        assert_eq!(db.get_call_count(), 1);
        drop(first);
        assert_eq!(second.await.unwrap(), 1);
    });
}

#[test]
fn pending_insert_is_dropped_outside_lock() {
    static UNUSED_CACHE: Cache<u64, InvalidateOnDrop> = Cache::new();
    #[derive(Clone)]
    struct InvalidateOnDrop;
    impl Drop for InvalidateOnDrop {
        fn drop(&mut self) {
            UNUSED_CACHE.invalidate(&0);
        }
    }
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        [1, 1, 2].into_iter().for_each(|key| _ = UNUSED_CACHE.insert(key, InvalidateOnDrop));
        UNUSED_CACHE.invalidate(&1);
        UNUSED_CACHE.invalidate_all();
        sender.send(())
    });
    receiver.recv_timeout(secs(10)).expect("a value was dropped under a lock");
}
