//! A [`Cache`] that several processes share through Redis.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cache;
use crate::redis::create_tier_config;
use crate::types::{Key, Value};

impl<K, T> Cache<K, T>
where
    K: Key + Serialize + DeserializeOwned,
    T: Value + PartialEq + Serialize + DeserializeOwned,
{
    /// A cache that shares its loads, values and invalidations with every process that has one of this
    /// name, once [`redis::install`](crate::redis::install) has been called.
    ///
    /// `T` needs `PartialEq` because a value is shared only if it decodes to an equal value.
    ///
    /// ```
    /// # use stampede_cached::Cache;
    /// static NAMES: Cache<u64, String> = Cache::distributed("names");
    /// ```
    ///
    /// # Panics
    ///
    /// If `name` has anything but letters, digits, `-`, `_` and `.`. And at its first use, if another
    /// live cache has that name.
    pub const fn distributed(name: &'static str) -> Self {
        let mut cache = Cache::new();
        cache.cell.remote_config = Some(create_tier_config::<K, T>(name));
        cache
    }

    /// Sets the version of a distributed cache's values, which is otherwise 1. Raise it when their
    /// type or meaning changes: versions share invalidations, but never values.
    ///
    /// ```
    /// # use stampede_cached::Cache;
    /// static NAMES: Cache<u64, String> = Cache::distributed("names").version(2);
    /// ```
    ///
    /// # Panics
    ///
    /// If the cache is not distributed.
    #[must_use]
    pub const fn version(mut self, version: u32) -> Self {
        match &mut self.cell.remote_config {
            Some(config) => config.version = version,
            None => panic!("only a cache made by `Cache::distributed` has a version"),
        }
        self
    }
}
