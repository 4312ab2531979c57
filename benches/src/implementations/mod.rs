//! stampede-cached and its peers, each in its fastest configuration with a TTL.

pub(crate) mod attributes;
pub(crate) mod key;
pub(crate) mod libraries;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::adapter::AdapterRef;
use attributes::create_attribute_adapters;

const AMALGAM: &str = "amalgam";
const CACHED: &str = "cached, by key";
const CONCURRENT_CACHED: &str = "concurrent_cached";
pub(crate) const MOKA: &str = "moka";
pub(crate) const QUICK_CACHE: &str = "quick_cache";

/// The configuration of every cache in this process.
pub(crate) struct Settings {
    pub(crate) ttl: Duration,
    pub(crate) capacity: usize,
    /// Whether the benchmark exceeds `capacity`. If false, a peer that is faster unbounded is
    /// unbounded.
    pub(crate) has_evictions: bool,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

impl Settings {
    /// Enough capacity for `key_count` keys under any sharding, and a TTL longer than any
    /// benchmark.
    pub(crate) fn with_spare_capacity(key_count: usize) -> Self {
        Self { has_evictions: false, ..Self::bounded((key_count * 2).max(10_000)) }
    }

    pub(crate) fn bounded(capacity: usize) -> Self {
        Self { ttl: Duration::from_secs(3600), capacity, has_evictions: true }
    }

    pub(crate) fn install(self) {
        assert!(SETTINGS.set(self).is_ok(), "`Settings::install` was called twice in one process");
    }
}

pub(crate) fn get_settings() -> &'static Settings {
    SETTINGS.get().expect("the benchmark calls `Settings::install` first")
}

/// Every implementation, with `u64` keys and values.
pub(crate) fn create_u64_adapters() -> Vec<AdapterRef<u64>> {
    libraries::append_library_adapters::<_, u64>(create_attribute_adapters!((id: u64) -> u64))
}

/// The subset of `create_u64_adapters` that runs one load for concurrent callers of a key.
pub(crate) fn create_singleflight_adapters() -> Vec<AdapterRef<u64>> {
    let mut adapters = create_u64_adapters();
    adapters.retain(|adapter| adapter.get_name() != CONCURRENT_CACHED);
    adapters
}

/// The subset of `create_singleflight_adapters` that has a capacity.
pub(crate) fn create_bounded_adapters() -> Vec<AdapterRef<u64>> {
    let mut adapters = create_singleflight_adapters();
    adapters.retain(|adapter| adapter.get_name() != AMALGAM);
    adapters
}

pub(crate) fn create_arc_value_adapters() -> Vec<AdapterRef<u64>> {
    libraries::append_library_adapters::<_, Arc<u64>>(
        create_attribute_adapters!((id: u64) -> Arc<u64>),
    )
}

pub(crate) fn create_string_value_adapters() -> Vec<AdapterRef<u64>> {
    libraries::append_library_adapters::<_, String>(create_attribute_adapters!((id: u64) -> String))
}

pub(crate) fn create_str_key_adapters() -> Vec<AdapterRef<&'static str>> {
    libraries::append_library_adapters::<_, u64>(create_attribute_adapters!((text: &str) -> u64))
}

/// Every implementation, with a `(&str, u32)` key and a pool argument that is not part of the key.
pub(crate) fn create_pair_key_adapters() -> Vec<AdapterRef<(&'static str, u32)>> {
    libraries::append_library_adapters::<_, u64>(
        create_attribute_adapters!([pool] (name: &str, id: u32) -> u64),
    )
}
