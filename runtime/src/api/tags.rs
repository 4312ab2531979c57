//! [`invalidate_tag`] and [`expire_tag`].

use crate::invalidation::{InvalidationKind, compute_tag_id};
use crate::registry::Registry;
use crate::remote::{Delivery, LocalWriteGuard};

/// Removes every entry that has `tag`, in every cache, and the entries that were built from those.
///
/// It takes constant time, plus time linear in the number of those dependent entries. A load that began earlier is not stored, and no later caller joins it.
///
/// ```
/// use stampede_cached::{invalidate_tag, stampede_cached};
///
/// #[stampede_cached(ttl = "10m", tags = [format!("shop:{shop}")])]
/// async fn page(shop: u32, number: u32) -> String {
///     format!("page {number} of shop {shop}")
/// }
///
/// invalidate_tag("shop:7");
/// ```
pub fn invalidate_tag(tag: impl AsRef<str>) -> Delivery {
    publish_and_apply(tag.as_ref(), InvalidationKind::Invalidate)
}

/// Makes every entry that has `tag` stale now, as [`Cache::expire`](crate::Cache::expire) does for one.
///
/// ```
/// stampede_cached::expire_tag("prices");
/// ```
pub fn expire_tag(tag: impl AsRef<str>) -> Delivery {
    publish_and_apply(tag.as_ref(), InvalidationKind::Expire)
}

fn publish_and_apply(name: &str, kind: InvalidationKind) -> Delivery {
    let registry = Registry::get_current();
    #[cfg(feature = "redis")]
    Registry::get_global().set_tag_publisher(&crate::redis::RedisTagPublisher);
    let _write = registry.get_tag_publisher().map(|_| LocalWriteGuard::begin_write());
    let delivery =
        registry.get_tag_publisher().map(|publisher| publisher.publish_invalidation(kind, name));
    registry.get_tags().invalidate_tag(compute_tag_id(name), kind);
    delivery.unwrap_or_else(Delivery::local)
}
