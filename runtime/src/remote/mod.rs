//! The interface between a cache and a remote tier that several processes share.
//!
//! The traits exchange plain data. The engine decides what to do with a remote entry, and the tier
//! decides how to store it, so neither imports the other.
//!
//! # Ordering
//! - A write is published before it is applied to memory. A load that starts after the write then
//!   reads the remote tier only once the tier has that write.
//! - A key is registered before it is read, so that an invalidation message finds the running load.

#![cfg_attr(not(feature = "redis"), expect(dead_code, reason = "Redis is the only remote tier"))]

mod delivery;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use delivery::Delivery;

use crate::invalidation::{Dependent, InvalidationKind, TagId};
use crate::stats::Stats;
use crate::support::task::BoxFuture;
use crate::types::{ErasedKey, ErasedResult, ErasedValue};

/// How often a load checks a lease that another process holds, in case the release message is lost.
pub(crate) const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Lets invalidation messages find a key. The entry or load of that key keeps it alive.
pub(crate) type KeyRegistration = ErasedValue;

/// The settings that `Cache::distributed` fixes at compile time.
#[derive(Clone, Copy)]
pub(crate) struct RemoteTierConfig {
    pub(crate) name: &'static str,
    pub(crate) version: u32,
    /// Called once for each cache. Panics if another live cache has `name`.
    pub(crate) create_tier: fn(Self, Weak<dyn InvalidationListener>) -> Arc<dyn RemoteTier>,
}

/// One cache's remote tier.
pub(crate) trait RemoteTier: Send + Sync {
    fn register_key(&self, key: &ErasedKey) -> KeyRegistration;

    /// Returns the hash for [`Dependent::add_remote_edge`] that a message for any key of the cache reaches.
    fn get_any_key_source(&self) -> u64;

    /// Prepares one load's requests, with no I/O. Returns `None` if the load must stay local.
    fn start_read(&self, request: RemoteRequest<'_>) -> Option<Box<dyn RemoteRead + '_>>;

    /// `dependent` holds the value's own tags, if it has any.
    fn publish_insert(
        &self,
        key: &ErasedKey,
        tags: RemoteTags<'_>,
        dependent: Option<&Arc<Dependent>>,
        result: &ErasedResult,
        timing: RemoteTiming,
    ) -> Delivery;

    /// Publishes the invalidation of `key`, or of the whole cache if `key` is `None`.
    fn publish_invalidation(&self, kind: InvalidationKind, key: Option<&ErasedKey>) -> Delivery;

    /// Writes the tier's counters to `stats`.
    fn add_stats(&self, stats: &mut Stats);
}

/// One load's requests to the remote tier.
pub(crate) trait RemoteRead: Send {
    /// Returns an entry that this read has not returned before, or else tries to acquire the lease.
    fn get_or_acquire_lease(&mut self) -> BoxFuture<'_, RemoteReply>;

    /// After [`RemoteReply::LeaseHeld`], waits until the lease may be free. Returns false at once if
    /// `max_total_wait` has elapsed since [`RemoteTier::start_read`].
    fn wait_for_release(&mut self, max_total_wait: Duration) -> BoxFuture<'_, bool>;

    /// Counts the last entry as a hit: the load uses it and does not run its body.
    fn record_hit(&self);
}

/// The right to store a key's next value. It is renewed until it is used, and released on drop.
pub(crate) trait Lease: Send + Sync {
    /// Makes a flush, and a read of the key, wait until the lease is used or dropped. Call it before the
    /// load's end is visible to its waiters or to `shutdown`.
    fn begin_store(&mut self);

    /// Stores `result` in the background. Calls `on_rejected` if the lease was revoked or taken over.
    ///
    /// The result is not stored if a source of `dependent` has changed.
    fn store_entry(
        self: Box<Self>,
        result: &ErasedResult,
        timing: RemoteTiming,
        dependent: Option<Arc<Dependent>>,
        on_rejected: Box<dyn FnOnce() + Send>,
    );
}

/// The memory tier of one cache, as the receiver of other processes' invalidations.
pub(crate) trait InvalidationListener: Send + Sync {
    /// Applies an invalidation to `key`, or to every key if it is `None`, without publishing it.
    fn apply_invalidation(&self, kind: InvalidationKind, key: Option<&ErasedKey>);

    /// Discards the values inserted before the function's first call. Their keys are not
    /// registered, so any message for the cache may concern them.
    fn clear_pending_inserts(&self);

    /// Returns true if the function has the `tags` option, or has not been called yet.
    fn may_have_tags(&self) -> bool;
}

/// The process-wide side of the remote tier.
pub(crate) trait TagPublisher: Send + Sync {
    fn publish_invalidation(&self, kind: InvalidationKind, tag_name: &str) -> Delivery;

    /// Resolves once the remote tier has every write that was published before this call.
    fn flush(&self) -> Delivery;
}

static ACTIVE_WRITE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Exists from before a write is published until it has been applied to memory. In that interval, a
/// load's dependent does not show yet that the write has reached it.
pub(crate) struct LocalWriteGuard(());

impl LocalWriteGuard {
    pub(crate) fn begin_write() -> Self {
        ACTIVE_WRITE_COUNT.fetch_add(1, SeqCst);
        Self(())
    }

    pub(crate) fn is_any_active() -> bool {
        ACTIVE_WRITE_COUNT.load(SeqCst) > 0
    }
}

impl Drop for LocalWriteGuard {
    fn drop(&mut self) {
        ACTIVE_WRITE_COUNT.fetch_sub(1, SeqCst);
    }
}

/// The tags of one entry or load.
#[derive(Clone, Copy, Default)]
pub(crate) struct RemoteTags<'a> {
    pub(crate) ids: &'a [TagId],
    /// True if the tags are unknown, so that any tag's invalidation applies.
    pub(crate) has_wildcard: bool,
}

pub(crate) struct RemoteRequest<'a> {
    /// The result of [`RemoteTier::register_key`] on the same tier.
    pub(crate) registration: &'a KeyRegistration,
    pub(crate) tags: RemoteTags<'a>,
    pub(crate) mode: ReadMode,
    /// Whether the function can return `None`. Another build of it may have stored one.
    pub(crate) accepts_none: bool,
    /// Whether the function has a `not_found` variant.
    pub(crate) accepts_not_found: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadMode {
    /// Memory has no servable entry.
    AnyValue,
    /// Memory has a servable entry, so the remote entry that it was copied from is of no use.
    NewerThanLocal,
    /// The call is under `refresh`: it takes the lease even from another holder.
    ForceLease,
}

pub(crate) enum RemoteReply {
    Hit(RemoteEntry),
    LeaseAcquired(Box<dyn Lease>),
    LeaseHeld,
    /// The load must run its body without a lease.
    Unavailable,
}

pub(crate) struct RemoteEntry {
    pub(crate) result: ErasedResult,
    /// The writer's TTL. `Duration::MAX` means that the reader applies its own.
    pub(crate) ttl: Duration,
    pub(crate) load_duration: Duration,
    pub(crate) age: Duration,
    /// True if this is the result of the load that the reader waited for, which is usable at any age.
    pub(crate) was_awaited: bool,
    /// Reached by the invalidations of what the writer built the result from.
    pub(crate) dependent: Option<Arc<Dependent>>,
}

#[derive(Clone, Copy)]
pub(crate) struct RemoteTiming {
    pub(crate) ttl: Duration,
    pub(crate) load_duration: Duration,
    /// How long the remote tier retains the entry: `ttl` plus the longest stale window.
    pub(crate) key_ttl: Duration,
}

impl RemoteTiming {
    /// For a value inserted before the function's first call, when the policy is unknown.
    pub(crate) const PENDING_INSERT: Self = Self {
        ttl: Duration::MAX,
        load_duration: Duration::ZERO,
        key_ttl: Duration::from_hours(1),
    };
}
