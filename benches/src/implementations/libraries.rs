//! The peers that have a method API. Each adapter tries a lookup first, which needs no owned key.

use std::time::Instant;

use super::key::{BorrowedKey, Key, StoredKey};
use super::{AMALGAM, MOKA, QUICK_CACHE, get_settings};
use crate::adapter::{AdapterRef, create_adapter, leak};
use crate::origin::{OriginError, Value, load};

/// Returns `attributes` followed by the adapters of the libraries.
pub(super) fn append_library_adapters<K: Key, V: Value>(
    attributes: [AdapterRef<K>; 3],
) -> Vec<AdapterRef<K>> {
    let libraries = [
        create_quick_cache_adapter::<K, V>(),
        create_moka_adapter::<K, V>(),
        create_amalgam_adapter::<K, V>(),
    ];
    [attributes, libraries].concat()
}

/// quick_cache has no expiry, so a deadline is stored with each value.
pub(crate) fn create_quick_cache_adapter<K: Key, V: Value>() -> AdapterRef<K> {
    let cache =
        quick_cache::sync::Cache::<StoredKey<K::Owned>, (V, Instant)>::new(get_settings().capacity);
    let cache = leak(cache);
    let call = move |key: K| async move {
        if let Some((value, deadline)) = cache.get(&BorrowedKey(key)) {
            let now = Instant::now();
            if now < deadline {
                return Ok(value);
            }
            cache.remove_if(&BorrowedKey(key), |entry| entry.1 <= now);
        }
        let load =
            async { Ok::<_, OriginError>((load().await?, Instant::now() + get_settings().ttl)) };
        let entry = cache.get_or_insert_async(&StoredKey(key.to_owned_key()), load).await;
        entry.map(|entry| entry.0)
    };
    create_adapter(QUICK_CACHE, call, move |key| async move {
        cache.remove(&BorrowedKey(key));
    })
}

fn create_moka_adapter<K: Key, V: Value>() -> AdapterRef<K> {
    let mut builder = moka::future::Cache::<StoredKey<K::Owned>, V>::builder();
    if get_settings().has_evictions {
        builder = builder.max_capacity(get_settings().capacity as u64);
    }
    let builder = builder.time_to_live(get_settings().ttl);
    let cache = leak(builder.build_with_hasher(foldhash::fast::RandomState::default()));
    let call = move |key: K| async move {
        // If the owned key needs no allocation, a separate lookup would only slow a miss.
        if std::mem::needs_drop::<K::Owned>()
            && let Some(value) = cache.get(&BorrowedKey(key)).await
        {
            return Ok(value);
        }
        cache.try_get_with(StoredKey(key.to_owned_key()), load()).await
    };
    create_adapter(MOKA, call, move |key| async move {
        cache.invalidate(&BorrowedKey(key)).await;
    })
}

/// amalgam is always unbounded: with a capacity, it sorts all its entries for each eviction.
fn create_amalgam_adapter<K: Key, V: Value>() -> AdapterRef<K> {
    let options = amalgam::EntryOptions::new(get_settings().ttl);
    let builder = amalgam::Cache::<V>::builder().default_options(options);
    let cache = leak(builder.try_build().expect("the options are valid"));
    create_adapter(
        AMALGAM,
        move |key: K| cache.get_or_set(key.format_key(), |_| load::<V>()).into_future(),
        move |key: K| async move {
            cache.remove(key.format_key()).await.expect("a memory-only removal cannot fail")
        },
    )
}
