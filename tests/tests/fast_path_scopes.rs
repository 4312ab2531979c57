//! `refresh`, `bypass` and `observe` on a hit. This test needs its own process, because no hit
//! takes the fast path while any test is isolated.

use stampede_cached::{Served, bypass, observe, refresh, stampede_cached};

#[stampede_cached(ttl = "60s", skip(origin_value))]
async fn get(origin_value: u64) -> u64 {
    origin_value
}

#[tokio::test]
async fn scopes_apply_to_fast_path_hit() {
    assert_eq!((get(1).await, get(2).await), (1, 1));
    assert_eq!((bypass(get(3)).await, refresh(get(4)).await), (3, 4));
    assert_eq!(observe(get(5)).await.1.served(), Some(Served::Hit));
}
