//! [`all_stats`].

use crate::registry::Registry;
use crate::stats::Report;

/// Returns the statistics of every cache whose function has been called, including implicit caches,
/// and of every origin in use. Both lists are sorted by name.
///
/// # Examples
///
/// ```
/// println!("{}", stampede_cached::all_stats());
/// ```
pub fn all_stats() -> Report {
    let registry = Registry::get_current();
    let mut caches: Vec<_> =
        registry.get_cache_stats().into_iter().map(|(_, stats)| stats).collect();
    let mut origins = registry.get_origin_stats();
    caches.sort_by(|left, right| left.name.cmp(&right.name));
    origins.sort_by(|left, right| left.name.cmp(&right.name));
    Report { caches, origins }
}
