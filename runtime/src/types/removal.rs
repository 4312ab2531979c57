//! Reporting the values that leave a cache.

use std::mem::DropGuard;
use std::sync::{Arc, OnceLock};

use super::{ErasedKey, ErasedValue, Key, Value, downcast_value};
use crate::support::panic::contain_panic;
use crate::support::sync::Mutex;

/// Why a value left its cache, as reported to `on_removal`.
///
/// ```
/// use stampede_cached::{RemovalCause, stampede_cached};
///
/// #[stampede_cached(ttl = "60s", on_removal = |id, _name, cause| {
///     if cause == RemovalCause::Evicted {
///         println!("product {id} was evicted");
///     }
/// })]
/// fn get_name(id: u64) -> String {
///     format!("product {id}")
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalCause {
    /// Its key, one of its tags or dependencies, or the whole cache was invalidated.
    Invalidated,
    /// A newer result for its key superseded it while it could still be served.
    Replaced,
    /// It outlived its ttl and stale windows, or its `time_to_idle`.
    Expired,
    /// The total weight exceeded the capacity, or too many keys had its hash.
    Evicted,
}

type ErasedListener = dyn Fn(&ErasedKey, &ErasedValue, RemovalCause) + Send + Sync;

/// An `on_removal` closure with its types erased.
#[derive(Clone)]
pub struct RemovalListener(Arc<ErasedListener>);

/// What the listener is given for one entry. The entry itself may be freed before the listener runs.
pub(crate) struct RemovalRecord {
    listener: RemovalListener,
    key: ErasedKey,
    value: ErasedValue,
    cause: OnceLock<RemovalCause>,
}

/// A removal that is reported when this is dropped, which must be outside every lock.
pub(crate) struct RemovalNotice(Arc<RemovalRecord>);

impl RemovalListener {
    pub(crate) fn new<K: Key, T: Value>(
        listener: impl Fn(&K, &T, RemovalCause) + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |key, value, cause| {
            listener(key.downcast(), downcast_value(value), cause)
        }))
    }

    /// Queues the listener's calls until the returned guard is dropped, which makes them.
    pub(crate) fn defer_calls(&mut self) -> impl Sized + use<> {
        let (listener, queue) = (self.clone(), Arc::new(Mutex::new(Some(Vec::new()))));
        let shared_queue = queue.clone();
        self.0 = Arc::new(move |key, value, cause| {
            if let Some(notices) = &mut *shared_queue.lock() {
                return notices.push(listener.create_record(key, value).create_notice(cause));
            }
            listener.0(key, value, cause);
        });
        DropGuard::new(queue, |queue| {
            let notices = queue.lock().take();
            drop(notices);
        })
    }

    pub(crate) fn create_record(&self, key: &ErasedKey, value: &ErasedValue) -> Arc<RemovalRecord> {
        let (listener, key, value) = (self.clone(), key.clone(), value.clone());
        Arc::new(RemovalRecord { listener, key, value, cause: OnceLock::new() })
    }
}

impl RemovalRecord {
    /// The first cause is the one that is reported.
    pub(crate) fn set_cause(&self, cause: RemovalCause) {
        self.cause.get_or_init(|| cause);
    }

    pub(crate) fn create_notice(self: &Arc<Self>, cause: RemovalCause) -> RemovalNotice {
        self.set_cause(cause);
        RemovalNotice(self.clone())
    }
}

impl Drop for RemovalNotice {
    fn drop(&mut self) {
        let RemovalRecord { listener, key, value, cause } = &*self.0;
        if let Some(cause) = cause.get() {
            contain_panic(|| listener.0(key, value, *cause));
        }
    }
}
