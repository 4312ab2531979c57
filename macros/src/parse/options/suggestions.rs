//! Suggestions for a name that is not an option or an argument.

/// The options of other caching crates, and the equivalent of each.
const OTHER_CRATE_OPTIONS: &[(&[&str], &str)] = &[
    (&["ttl_secs", "ttl_millis", "time", "time_to_live"], "write `ttl = \"60s\"`"),
    (&["max_size", "size", "max_capacity"], "write `capacity = 10_000`"),
    (&["sync_writes", "sync_writes_buckets"], "remove it: callers of one key always share a load"),
    (&["sync_lock", "unsync_reads", "shards"], "remove it: a hit takes no lock"),
    (&["unbound"], "write `capacity = usize::MAX`"),
    (
        &["redis", "cache_prefix_block"],
        "declare a `Cache::distributed(..)` and write `cache = MY_CACHE`",
    ),
    (&["result_fallback"], "write `stale_if_error = \"1h\"`"),
    (&["convert"], "write `key = ..` as a plain expression, or `skip(..)` the other arguments"),
    (&["result", "option"], "remove it: `Err` and `None` are stored only with `negative`"),
    (&["cache_err"], "write `negative = \"5s\"`"),
    (&["ty", "create"], "declare a `Cache` and write `cache = MY_CACHE`"),
    (&["expires", "expire_after"], "compute each value's TTL with `ttl = |value| ..`"),
    (
        &["refresh", "time_refresh"],
        "to keep an entry for as long as it is read, write `ttl = \"forever\", time_to_idle = \"10m\"`",
    ),
    (&["force_refresh"], "wrap the call in `stampede_cached::refresh(..)`"),
    (&["with_cached_flag"], "wrap the call in `stampede_cached::observe(..)`"),
    (
        &["in_impl"],
        "write `skip(self)` to share one cache, or `cache = self.field` for one in each instance",
    ),
    (&["eviction_listener", "on_evict"], "write `on_removal = |key, value, cause| ..`"),
    (&["weigher"], "write `weight = |value| ..`"),
    (&["stale_while_revalidate"], "write `swr = \"30s\"`"),
];

pub(super) fn describe_unknown_option(name: &str, option_names: &[&str]) -> String {
    if let Some((_, fix)) = OTHER_CRATE_OPTIONS.iter().find(|(names, _)| names.contains(&name)) {
        return format!("`{name}` is not an option of this attribute; {fix}");
    }
    match find_closest_name(name, option_names.iter().copied()) {
        Some(closest) => format!("unknown option `{name}`; did you mean `{closest}`?"),
        None => format!("unknown option `{name}`; the options are {}", option_names.join(", ")),
    }
}

/// Returns the candidate with the smallest edit distance, if `name` is plausibly a misspelling of it.
pub(crate) fn find_closest_name<'a>(
    name: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let lowercase_name = name.to_lowercase();
    let (distance, closest) = candidates
        .map(|candidate| (strsim::osa_distance(&lowercase_name, candidate), candidate))
        .min()?;
    (distance <= name.len().div_ceil(3)).then_some(closest)
}
