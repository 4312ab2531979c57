//! Stalled loads that their own deadline cannot detect.

use crate::prelude::*;

use tokio::runtime::Builder;

#[derive(Clone)]
struct Service {
    origin: Origin,
    cache: Cache<u64, u64>,
    db: MockOrigin,
}

impl Service {
    fn new(origin: Origin) -> Self {
        Service { origin, cache: Cache::new(), db: MockOrigin::new(Duration::ZERO) }
    }

    #[stampede_cached(ttl = "60s", swr = "1s", origin = self.origin, cache = self.cache)]
    async fn get(self, _key: u64) -> Result<u64> {
        Ok(self.db.read().await?)
    }
}

#[test]
fn unstarted_load_on_idle_runtime_is_detected_as_stalled() {
    let create_runtime =
        || Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (idle, service) = (create_runtime(), Service::new(Origin::new("db").limit(1)));
    idle.block_on(async {
        service.clone().get(1).await.unwrap();
        service.cache.expire(&1);
        service.clone().get(1).await.unwrap();
    });
    service.db.set_value(2);
    create_runtime().block_on(async {
        sleep(secs(2)).await;
        assert_eq!(timeout(secs(60), service.get(1)).await.unwrap().unwrap(), 2);
    });
}

#[tokio::test(start_paused = true)]
async fn queued_load_with_long_timeout_revokes_stalled_permit() {
    #[stampede_cached(ttl = "60s", timeout = "1h", origin = service.origin, key = id)]
    async fn get_with_timeout(service: Service, id: u64) -> Result<u64> {
        Ok(service.db.read().await?)
    }
    let service = Service::new(Origin::new("db").limit(1));
    service.db.enqueue_behaviors([MockBehavior::Delay(secs(1)), MockBehavior::Hang]);
    spawn(get_with_timeout(service.clone(), 1));
    spawn(service.clone().get(1));
    run_until_idle().await;
    let (value, elapsed) = measure_elapsed(get_with_timeout(service, 2)).await;
    assert!(value.is_ok() && elapsed < secs(60), "{elapsed:?}");
}

#[tokio::test(start_paused = true)]
async fn probe_stalled_in_nested_call_does_not_keep_breaker_open() {
    #[stampede_cached(ttl = "60s", skip(db))]
    async fn inner(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    #[stampede_cached(ttl = "60s", origin = service.origin, skip(service))]
    async fn outer(service: Service) -> Result<u64> {
        inner(service.db).await
    }
    let service = Service::new(Origin::new("db").breaker(1, secs(5)));
    service.db.enqueue_behaviors([MockBehavior::Fail, MockBehavior::Hang]);
    service.clone().get(1).await.unwrap_err();
    sleep(secs(5)).await;
    spawn(outer(service.clone()));
    sleep(secs(29)).await;
    assert!(matches!(unwrap_cache_error(service.clone().get(1).await), Error::CircuitOpen { .. }));
    sleep(secs(2)).await;
    assert_eq!(service.get(1).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn stalled_inline_leader_gets_value_of_replacement_load() {
    #[stampede_cached(ttl = "60s", inline, skip(db))]
    async fn get(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let db = MockOrigin::new(Duration::ZERO);
    db.enqueue_behaviors([MockBehavior::Hang]);
    let first = spawn(measure_elapsed(get(db.clone())));
    run_until_idle().await;
    refresh(get(db)).await.unwrap();
    let (value, elapsed) = timeout(secs(60), first).await.unwrap().unwrap();
    assert_eq!((value.unwrap(), elapsed), (1, secs(30)));
}
