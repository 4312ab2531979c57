//! The implementations that are attribute macros. Each cached function has a static cache, so
//! `create_attribute_adapters!` defines the functions once for each signature.

use super::get_settings;
use crate::adapter::{AdapterRef, create_adapter};
use crate::origin::{OriginError, load};

/// Adapters for `#[stampede_cached]`, `#[cached]` with singleflight, and `#[concurrent_cached]`,
/// which has no singleflight and is fastest unbounded.
macro_rules! create_attribute_adapters {
    ($([$pool:ident])? ($($arg:ident: $(&$borrowed:ident)? $($owned:ident)?),+) -> $value:ty) => {{
        #![allow(unused_parens, unused_variables, reason = "one template for every signature")]

        use ::cached::stores::TtlSortedCache;
        use ::cached::{Cached as _, macros::{cached, concurrent_cached}};
        use ::stampede_cached::{Cache, stampede_cached};
        use $crate::implementations::key::Key;
        use $crate::origin::{OriginError, load};
        use $crate::adapter::{reject_invalidation, create_adapter};

        type Owned = <($($(&'static $borrowed)? $($owned)?),+) as Key>::Owned;
        static ENTRIES: Cache<Owned, $value> = Cache::new();

        #[stampede_cached(
            ttl = get_settings().ttl,
            capacity = get_settings().capacity as _,
            cache = ENTRIES,
            $(skip($pool))?
        )]
        async fn get_with_stampede_cached(
            $($pool: &$crate::origin::Pool,)?
            $($arg: $(&$borrowed)? $($owned)?),+
        ) -> Result<$value, OriginError> {
            load().await
        }

        type SortedStore = TtlSortedCache<Owned, $value>;
        fn create_store() -> SortedStore {
            let builder = TtlSortedCache::builder().ttl(get_settings().ttl);
            builder.max_size(get_settings().capacity).build().unwrap()
        }

        #[cached(
            ty = "SortedStore",
            create = "{ create_store() }",
            sync_writes = "by_key",
            sync_writes_buckets = 1024,
            unsync_reads = true
        )]
        async fn get_with_cached(key: Owned) -> Result<$value, OriginError> {
            load().await
        }

        #[concurrent_cached(ttl = "get_settings().ttl")]
        async fn get_with_concurrent_cached(key: Owned) -> Result<$value, OriginError> {
            load().await
        }

        $(let $pool = $crate::adapter::leak($crate::origin::Pool::default());)?
        [
            create_adapter(
                $crate::table::STAMPEDE_CACHED,
                move |($($arg),+)| get_with_stampede_cached($($pool,)? $($arg),+),
                |key| async move { _ = ENTRIES.invalidate(&Key::to_owned_key(key)) },
            ),
            create_adapter(
                CACHED,
                |key| get_with_cached(Key::to_owned_key(key)),
                |key| async move {
                    _ = GET_WITH_CACHED.write().await.cache_remove(&Key::to_owned_key(key));
                },
            ),
            create_adapter(
                CONCURRENT_CACHED,
                |key| get_with_concurrent_cached(Key::to_owned_key(key)),
                reject_invalidation,
            ),
        ]
    }};
}

pub(super) use create_attribute_adapters;

/// `#[cached]` with its default options, which have no singleflight.
pub(crate) fn create_default_cached_adapter() -> AdapterRef<u64> {
    use cached::Cached as _;

    #[cached::macros::cached(ttl = "get_settings().ttl")]
    async fn get_with_default_cached(_id: u64) -> Result<u64, OriginError> {
        load().await
    }

    create_adapter("cached, default", get_with_default_cached, |id| async move {
        _ = GET_WITH_DEFAULT_CACHED.write().await.cache_remove(&id);
    })
}
