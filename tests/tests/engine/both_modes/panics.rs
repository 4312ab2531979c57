use super::prelude::*;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Asserts that the leader panics and that its ten waiters get the value.
async fn assert_only_leader_panics<F>(call: impl Fn() -> F)
where
    F: Future<Output = Result<u64>> + Send + 'static,
{
    let first = spawn(call());
    run_until_idle().await;
    let joined = spawn_callers(10, |_| call());
    assert!(first.await.unwrap_err().is_panic());
    assert_eq!(timeout(secs(1), joined.join_all_ok()).await.unwrap(), [1; 10]);
    assert_eq!(call().await.unwrap(), 1);
}

fn panic_once(should_panic: &AtomicBool) {
    assert!(!should_panic.swap(false, SeqCst), "the user's code panicked");
}

#[tokio::test(start_paused = true)]
async fn body_panic_reaches_only_leader() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    db.enqueue_behaviors([MockBehavior::Panic]);
    assert_only_leader_panics(|| get(db)).await;
    assert_eq!(db.get_call_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn leader_gets_original_panic_payload() {
    #[stampede_cached(ttl = "60s", skip(_db))]
    async fn get(_db: &Db) -> u64 {
        std::panic::panic_any(42_u8)
    }
    let payload = spawn(get(create_mock_db(0))).await.unwrap_err().into_panic();
    assert_eq!(payload.downcast_ref(), Some(&42_u8));
}

#[tokio::test(start_paused = true)]
async fn value_clone_panic_reaches_only_leader() {
    static SHOULD_PANIC: AtomicBool = AtomicBool::new(true);
    struct PanicOnClone(u64);
    impl Clone for PanicOnClone {
        fn clone(&self) -> Self {
            panic_once(&SHOULD_PANIC);
            PanicOnClone(self.0)
        }
    }
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn get(db: &Db) -> Result<PanicOnClone> {
        Ok(PanicOnClone(db.read().await?))
    }
    let db = create_mock_db(10);
    assert_only_leader_panics(|| async move { Ok(get(db).await?.0) }).await;
    SHOULD_PANIC.store(true, SeqCst);
    assert!(spawn(get(db)).await.is_err_and(|error| error.is_panic()));
    assert_eq!(
        (get(db).await.unwrap().0, db.get_call_count()),
        (1, 2),
        "a panic in a hit keeps the entry"
    );
}

#[tokio::test(start_paused = true)]
async fn option_closure_panic_reaches_only_leader() {
    static SHOULD_PANIC: AtomicBool = AtomicBool::new(true);
    #[stampede_cached(ttl = |_| { panic_once(&SHOULD_PANIC); secs(60) }, skip(db))]
    async fn get_with_ttl(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "60s", capacity = 9, weight = |_| { panic_once(&SHOULD_PANIC); 1 }, skip(db))]
    async fn get_with_weight(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "60s", share_errors = |_| panic!("in share_errors"), skip(db))]
    async fn get_with_share_errors(db: &Db) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = create_mock_db(10);
    assert_only_leader_panics(|| get_with_ttl(db)).await;
    SHOULD_PANIC.store(true, SeqCst);
    assert_only_leader_panics(|| get_with_weight(db)).await;
    db.enqueue_behaviors([MockBehavior::Fail]);
    assert_only_leader_panics(|| get_with_share_errors(db)).await;
}

#[tokio::test(start_paused = true)]
async fn out_of_range_option_panics_with_its_name() {
    #[stampede_cached(ttl = "60s", jitter = f64::from(10), name = "configured", skip(_db))]
    async fn get(_db: &Db) {}
    let payload = spawn(get(create_mock_db(0))).await.unwrap_err().into_panic();
    assert!(payload.downcast_ref::<String>().unwrap().contains("`jitter` of configured is 10"));
}

#[tokio::test(start_paused = true)]
async fn panic_in_body_destructor_releases_key() {
    struct PanicOnDrop;
    impl Drop for PanicOnDrop {
        fn drop(&mut self) {
            panic!("dropped without a commit")
        }
    }
    #[stampede_cached(ttl = "60s", timeout = "1s", skip(db))]
    async fn get(db: &Db, _key: Arc<u8>) -> Result<u64> {
        let _transaction = PanicOnDrop;
        Ok(db.read().await?)
    }
    let key = Arc::new(0);
    assert!(spawn(get(create_mock_db(2_000), key.clone())).await.unwrap_err().is_panic());
    assert_eq!(Arc::strong_count(&key), 1);
}
