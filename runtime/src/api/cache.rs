//! [`Cache`]: the user's handle on a function's entries.

use std::fmt;
use std::marker::PhantomData;

use crate::invalidation::InvalidationKind;
use crate::registry::CacheCell;
use crate::remote::Delivery;
use crate::stats::Stats;
use crate::types::{
    CachedResult, Key, ToKey, Value, downcast_result, downcast_value, erase_result,
};

/// The entries of one cached function, named so that they can be invalidated, written and counted.
///
/// The policy stays on the attribute; for a cache with no function, see [`Cache::builder`].
///
/// `K` is the owned key: one argument, a tuple of several, or `()`.
/// `T` is the value: the `Ok` type, without an outer `Option`. Clones share their entries, so a cache can
/// be a static or a field. One cache serves one function; a second function's first call panics.
///
/// Every write takes effect in this process before the method returns, from synchronous or async code.
/// No later caller joins a load that began before it. It also reaches the entries of other cached
/// functions that were built from the affected ones.
///
/// ```
/// use stampede_cached::{Cache, stampede_cached};
///
/// static NAMES: Cache<u64, String> = Cache::new();
///
/// #[stampede_cached(ttl = "60s", cache = NAMES)]
/// async fn name(id: u64) -> Option<String> {
///     Some(format!("product {id}"))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// NAMES.insert(7, "teapot".to_owned());
/// assert_eq!(name(7).await.unwrap(), "teapot");
/// NAMES.invalidate(&7);
/// assert_eq!(name(7).await.unwrap(), "product 7");
/// # }
/// ```
pub struct Cache<K, T> {
    pub(crate) cell: CacheCell,
    types: PhantomData<fn(K) -> T>,
}

impl<K, T> Cache<K, T> {
    /// An empty cache. It allocates nothing until it is used.
    pub const fn new() -> Self {
        Cache { cell: CacheCell::new(), types: PhantomData }
    }
}

impl<K: Key, T: Value> Cache<K, T> {
    /// Removes a key's entry, even as a stale fallback. See [`ToKey`] for the ways to write a key.
    ///
    /// ```
    /// # static NAMES: stampede_cached::Cache<u64, String> = stampede_cached::Cache::new();
    /// NAMES.invalidate(&7);
    /// ```
    pub fn invalidate<Form>(&self, key: &(impl ToKey<K, Form> + ?Sized)) -> Delivery {
        self.invalidate_key(InvalidationKind::Invalidate, key.to_key())
    }

    /// Removes a key's entry if `predicate` accepts its value, as one atomic step.
    ///
    /// A running load is not affected. If 100 requests all find that one token has been revoked, each
    /// can call this, and the token is loaded once. `predicate` runs again if the entry is replaced
    /// concurrently, and never for a negative entry.
    ///
    /// ```
    /// # static TOKEN: stampede_cached::Cache<(), String> = stampede_cached::Cache::new();
    /// # let rejected_token = String::new();
    /// TOKEN.invalidate_if(&(), |token| *token == rejected_token);
    /// ```
    #[doc(alias = "remove_if", alias = "compare_and_delete")]
    pub fn invalidate_if<Form>(
        &self,
        key: &(impl ToKey<K, Form> + ?Sized),
        mut predicate: impl FnMut(&T) -> bool,
    ) -> Delivery {
        let state = self.cell.get_state();
        state.invalidate_if(&state.erase_key(key.to_key()), &mut |value| {
            predicate(downcast_value(value))
        })
    }

    /// Makes a key's entry stale now.
    ///
    /// Within `swr` the value is served while one refresh runs, and within `stale_if_error` it is the
    /// fallback for a failed load. With neither option this is the same as [`invalidate`](Self::invalidate).
    ///
    /// ```
    /// # static NAMES: stampede_cached::Cache<u64, String> = stampede_cached::Cache::new();
    /// NAMES.expire(&7);
    /// ```
    pub fn expire<Form>(&self, key: &(impl ToKey<K, Form> + ?Sized)) -> Delivery {
        self.invalidate_key(InvalidationKind::Expire, key.to_key())
    }

    /// Removes every entry, in constant time. Their memory is freed by the next sweep.
    ///
    /// ```
    /// # static NAMES: stampede_cached::Cache<u64, String> = stampede_cached::Cache::new();
    /// NAMES.invalidate_all();
    /// ```
    pub fn invalidate_all(&self) -> Delivery {
        self.cell.get_state().invalidate(InvalidationKind::Invalidate, None)
    }

    /// Makes every entry stale now, in constant time.
    ///
    /// ```
    /// # static NAMES: stampede_cached::Cache<u64, String> = stampede_cached::Cache::new();
    /// NAMES.expire_all();
    /// ```
    pub fn expire_all(&self) -> Delivery {
        self.cell.get_state().invalidate(InvalidationKind::Expire, None)
    }

    /// Stores a value as if a load had just returned it.
    ///
    /// It inherits the `tags` of the entry that it replaces. Without such an entry, the invalidation of
    /// any tag applies to it.
    ///
    /// Before the function's first call, up to 1,000,000 values are kept, and that call trims them to
    /// `capacity`. Past that limit the result is [`Error::TooManyInserts`](crate::Error::TooManyInserts).
    ///
    /// ```
    /// # static NAMES: stampede_cached::Cache<u64, String> = stampede_cached::Cache::new();
    /// NAMES.insert(7, "teapot".to_owned());
    /// ```
    pub fn insert(&self, key: K, value: T) -> Delivery {
        let state = self.cell.get_state();
        state.insert(&state.erase_key(key), erase_result(CachedResult::Value(value)))
    }

    /// The value that a call would be served now without waiting, if any. It loads and counts nothing.
    ///
    /// For a function's cache it is `None` until the first call, because the cache does not know its `ttl` before that.
    ///
    /// ```
    /// # static NAMES: stampede_cached::Cache<u64, String> = stampede_cached::Cache::new();
    /// assert_eq!(NAMES.peek(&7), None);
    /// ```
    pub fn peek<Form>(&self, key: &(impl ToKey<K, Form> + ?Sized)) -> Option<T> {
        let state = self.cell.get_state();
        match downcast_result(state.peek(&state.erase_key(key.to_key()))?) {
            CachedResult::Value(value) => Some(value),
            _ => None,
        }
    }

    /// A snapshot of the cache's counters.
    ///
    /// ```
    /// # static NAMES: stampede_cached::Cache<u64, String> = stampede_cached::Cache::new();
    /// println!("{}", NAMES.stats());
    /// ```
    pub fn stats(&self) -> Stats {
        self.cell.get_state().get_stats()
    }

    fn invalidate_key(&self, kind: InvalidationKind, key: K) -> Delivery {
        let state = self.cell.get_state();
        state.invalidate(kind, Some(&state.erase_key(key)))
    }
}

impl<K, T> Default for Cache<K, T> {
    fn default() -> Self {
        Cache::new()
    }
}

impl<K, T> Clone for Cache<K, T> {
    fn clone(&self) -> Self {
        Cache { cell: self.cell.clone(), types: PhantomData }
    }
}

/// Shows no keys or values.
impl<K, T> fmt::Debug for Cache<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("name", &self.cell.get_name()).finish_non_exhaustive()
    }
}
