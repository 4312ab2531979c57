//! A [`Cache`] without a function: [`Cache::builder`] and [`Cache::get_or_load`].
//!
//! The builder takes the place of the attribute's options, and `get_or_load` that of the expansion. Every
//! built cache is bound to one placeholder function, so no attribute can name it.

mod builder;
mod error_options;

use std::any::TypeId;
use std::hash::Hash;

pub use builder::CacheBuilder;
use error_options::ErrorOptions;

use crate::api::Cache;
use crate::macro_support::exports::probe_traits::*;
use crate::macro_support::exports::{
    Blocking, CachedFunction, Inline, KeyPart, Lookup, convert_hit,
};
use crate::registry::FunctionId;
use crate::types::{CachedResult, Key, Value, downcast_result};

static PLACEHOLDER_FUNCTION: CachedFunction = CachedFunction::new(get_marker_name);

const PLACEHOLDER_ID: FunctionId =
    FunctionId { instantiation: TypeId::of::<CacheBuilder<(), ()>>(), get_marker_name };

fn get_marker_name() -> &'static str {
    "Cache::get_or_load::marker"
}

impl<K: Key, T: Value> Cache<K, T> {
    /// Configures a cache that has no function. Its values come from [`get_or_load`](Self::get_or_load)
    /// and [`insert`](Self::insert).
    ///
    /// ```
    /// use std::time::Duration;
    /// use stampede_cached::Cache;
    ///
    /// let tokens: Cache<String, u64> = Cache::builder().ttl(Duration::from_mins(5)).build();
    /// tokens.insert("alice".to_owned(), 7);
    /// assert_eq!(tokens.peek("alice"), Some(7));
    /// ```
    pub fn builder() -> CacheBuilder<K, T> {
        CacheBuilder::new()
    }

    /// Returns the key's value without loading it. Unlike [`peek`](Self::peek) it is a read, for eviction,
    /// `time_to_idle` and dependency tracking. It starts no refresh, and counts no miss.
    ///
    /// # Panics
    ///
    /// If the cache is not from [`builder`](Self::builder).
    ///
    /// ```
    /// let tokens = stampede_cached::Cache::<String, u64>::builder().build();
    /// tokens.insert("alice".to_owned(), 7);
    /// assert_eq!((tokens.get("alice"), tokens.get("bob")), (Some(7), None));
    /// ```
    #[inline]
    pub fn get<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Option<T> {
        match self.lookup_key(key) {
            Lookup::Hit(CachedResult::Value(value)) => Some(value),
            Lookup::Hit(_) => None,
            Lookup::Miss(miss) => match downcast_result(miss.serve_without_refresh()?) {
                CachedResult::Value(value) => Some(value),
                _ => None,
            },
        }
    }

    /// Returns the key's value, or runs `load` and stores its `Ok` value.
    ///
    /// Concurrent calls for a key share one load, which runs inside its leader as for an `inline` function.
    /// With [`share_errors`](CacheBuilder::share_errors) they also share its error. Otherwise only the
    /// leader receives it, and the followers run their own `load` in rounds.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels its load, and a follower starts another.
    ///
    /// # Panics
    ///
    /// If the cache is not from [`builder`](Self::builder), if its options have an error type other than
    /// `E`, or if `load` waits for its own key.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let lengths = stampede_cached::Cache::<String, usize>::builder().build();
    /// assert_eq!(lengths.get_or_load("tea", || async { anyhow::Ok(3) }).await?, 3);
    /// # Ok(()) }
    /// ```
    #[doc(alias = "get_with", alias = "try_get_with", alias = "get_or_insert_with")]
    pub async fn get_or_load<Q, E, F>(&self, key: &Q, load: impl FnOnce() -> F) -> Result<T, E>
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        E: 'static,
        F: Future<Output = Result<T, E>>,
    {
        let create_adapter = || self.get_error_options().create_adapter();
        let miss = match self.lookup_key(key) {
            Lookup::Hit(CachedResult::Value(value)) => return Ok(value),
            Lookup::Hit(result) => return convert_hit(create_adapter, result),
            Lookup::Miss(miss) => miss,
        };
        Inline::run_miss(miss, create_adapter, async move { load().await }).await
    }

    /// [`get_or_load`](Self::get_or_load) for synchronous code. Followers block their threads.
    ///
    /// # Panics
    ///
    /// If the cache is not from [`builder`](Self::builder), if its options have an error type other than
    /// `E`, or on a miss if it has `timeout` or `origin`.
    ///
    /// ```
    /// let numbers = stampede_cached::Cache::<String, u32>::builder().build();
    /// assert_eq!(numbers.get_or_load_sync("42", || "42".parse()), Ok(42));
    /// ```
    #[inline]
    pub fn get_or_load_sync<Q, E: 'static>(
        &self,
        key: &Q,
        load: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E>
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let create_adapter = || self.get_error_options().create_adapter();
        match self.lookup_key(key) {
            Lookup::Hit(CachedResult::Value(value)) => Ok(value),
            Lookup::Hit(result) => convert_hit(create_adapter, result),
            Lookup::Miss(miss) => {
                self.get_error_options().check_synchronous_load();
                Blocking.call(miss, create_adapter, load)
            }
        }
    }

    fn get_error_options(&self) -> &ErrorOptions {
        let options = self.cell.error_options.as_ref().and_then(|options| options.downcast_ref());
        options.expect("a lookup panics unless the cache is from the builder")
    }

    #[inline(always)]
    fn lookup_key<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Lookup<T> {
        let (key, _) = KeyPart(key).stampede_probe_key_part();
        PLACEHOLDER_FUNCTION.lookup_in(self, PLACEHOLDER_ID.instantiation, &key, || {
            panic!(
                "stampede_cached: `get` or `get_or_load` was called on a cache that has no options; create the \
                 cache with `Cache::builder()`"
            )
        })
    }
}
