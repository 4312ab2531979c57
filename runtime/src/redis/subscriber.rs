//! Routes invalidation messages to the process's caches, and resynchronises those caches
//! when messages may have been missed.

use std::mem::DropGuard;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Weak};
use std::time::Duration;

use dashmap::{DashMap, Entry};
use rand::seq::SliceRandom;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};

use super::dependencies::{hash_any_key, hash_target};
use super::key_index::KeyIndex;
use super::protocol::keyspace::{Digest, InvalidationTarget, TAG_PREFIX};
use crate::invalidation::{InvalidationKind, invalidate_remote_dependents};
use crate::registry::Registry;
use crate::remote::InvalidationListener;
use crate::support::panic::contain_panic;

/// The time over which a resynchronisation invalidates a cache's entries.
const RESYNC_WINDOW: Duration = Duration::from_millis(2_500);

/// By cache name. A subscription is cloned before use, so no listener runs under a shard's lock.
static SUBSCRIPTIONS: LazyLock<DashMap<&str, Subscription>> = LazyLock::new(DashMap::new);

static ACTIVE_RESYNC_COUNT: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone)]
struct Subscription {
    listener: Weak<dyn InvalidationListener>,
    key_index: Weak<KeyIndex>,
}

impl Subscription {
    /// Invalidates the key that has `digest`, or every key if it is `None`.
    fn apply_invalidation(&self, kind: InvalidationKind, digest: Option<Digest>) {
        let (Some(listener), Some(key_index)) = (self.listener.upgrade(), self.key_index.upgrade())
        else {
            return;
        };
        listener.clear_pending_inserts();
        let Some(digest) = digest else { return listener.apply_invalidation(kind, None) };
        if let Some(registered) = key_index.get(&digest) {
            listener.apply_invalidation(kind, Some(&registered.get_value().key));
        }
    }

    fn is_live(&self) -> bool {
        self.listener.strong_count() > 0
    }

    fn may_have_tags(&self) -> bool {
        self.listener.upgrade().is_some_and(|listener| listener.may_have_tags())
    }

    /// Discards the pending inserts, and returns the digest of every key.
    fn begin_resync(&self) -> Option<Vec<Digest>> {
        self.listener.upgrade()?.clear_pending_inserts();
        Some(self.key_index.upgrade()?.list_keys())
    }
}

fn list_subscriptions() -> Vec<Subscription> {
    SUBSCRIPTIONS.iter().map(|entry| entry.value().clone()).collect()
}

/// Reserves `name` for a cache. Panics if a live cache has it.
pub(super) fn register_cache(
    name: &'static str,
    listener: Weak<dyn InvalidationListener>,
    key_index: Weak<KeyIndex>,
) {
    match SUBSCRIPTIONS.entry(name) {
        Entry::Occupied(entry) if entry.get().is_live() => panic!(
            "stampede_cached: two live caches are named `{name}`, and would read each other's \
             values; rename one, or share one cache by cloning it"
        ),
        entry => drop(entry.insert(Subscription { listener, key_index })),
    }
}

pub(super) fn apply_invalidation(kind: InvalidationKind, target: InvalidationTarget<'_>) {
    invalidate_remote_dependents(&[hash_target(target), hash_any_key(target.cache_name)], kind);
    match (target.cache_name, target.digest) {
        (TAG_PREFIX, Some(digest)) => {
            Registry::get_global().get_tags().invalidate_tag(digest.0, kind)
        }
        (TAG_PREFIX, None) => {
            Registry::get_global().get_tags().invalidate_every_tag(kind);
            for subscription in list_subscriptions() {
                if subscription.may_have_tags() {
                    subscription.apply_invalidation(kind, None);
                }
            }
        }
        (cache_name, digest) => {
            let subscription = SUBSCRIPTIONS.get(cache_name).map(|entry| entry.value().clone());
            if let Some(subscription) = subscription {
                subscription.apply_invalidation(kind, digest);
            }
        }
    }
}

/// Returns true while memory may still hold an entry whose invalidation message was missed.
pub(super) fn is_resynchronizing() -> bool {
    ACTIVE_RESYNC_COUNT.load(SeqCst) > 0
}

/// Invalidates every entry and running load of the distributed caches.
pub(super) fn resynchronize_distributed_caches(runtime: &Handle) {
    for subscription in list_subscriptions() {
        invalidate_gradually(
            runtime,
            subscription.begin_resync().unwrap_or_default(),
            move |digest| {
                subscription.apply_invalidation(InvalidationKind::Invalidate, Some(digest));
            },
        );
    }
}

/// Invalidates the tags that local caches use.
pub(super) fn resynchronize_local_tags(runtime: &Handle) {
    let tags = Registry::get_global().get_tags();
    invalidate_gradually(runtime, tags.list_locally_used_tags(), |tag_id| match tag_id {
        Some(tag_id) => tags.invalidate_tag(tag_id, InvalidationKind::Invalidate),
        None => tags.invalidate_wildcard(InvalidationKind::Invalidate),
    });
}

/// Spreads the invalidations over [`RESYNC_WINDOW`] in random order, to limit the rate of reloads.
fn invalidate_gradually<T: Send + 'static>(
    runtime: &Handle,
    mut targets: Vec<T>,
    invalidate: impl Fn(T) + Send + 'static,
) {
    if targets.is_empty() {
        return;
    }
    targets.shuffle(&mut rand::rng());
    ACTIVE_RESYNC_COUNT.fetch_add(1, SeqCst);
    let active_guard = DropGuard::new((), |()| _ = ACTIVE_RESYNC_COUNT.fetch_sub(1, SeqCst));
    runtime.spawn(async move {
        let (_active_guard, started_at, target_count) =
            (active_guard, Instant::now(), targets.len() as f64);
        for (index, target) in targets.into_iter().enumerate() {
            let fraction = (index as f64 + rand::random::<f64>()) / target_count;
            sleep_until(started_at + RESYNC_WINDOW.mul_f64(fraction)).await;
            contain_panic(|| invalidate(target));
        }
    });
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn resynchronization_invalidates_one_target_per_interval_in_random_order() {
        const TARGET_COUNT: u32 = 50;
        let ((sender, mut invalidations), started_at) = (mpsc::unbounded_channel(), Instant::now());
        invalidate_gradually(&Handle::current(), Vec::from_iter(0..TARGET_COUNT), move |target| {
            sender.send((target, started_at.elapsed())).unwrap();
        });
        let (interval, mut targets) = (Duration::from_millis(50), Vec::new());
        for index in 0..TARGET_COUNT {
            let (target, elapsed) = invalidations.recv().await.unwrap();
            assert!((interval * index..=interval * (index + 1)).contains(&elapsed), "{elapsed:?}");
            targets.push(target);
        }
        assert!(!targets.is_sorted());
        targets.sort_unstable();
        assert_eq!(targets, Vec::from_iter(0..TARGET_COUNT));
    }
}
