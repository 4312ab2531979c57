//! Invalidation of many entries at once: by cache, by tag, and through dependencies.
//!
//! A cache or a tag is invalidated in constant time, by writing a generation that readers compare
//! ([`generation`]). Entries that were built from other cached calls are instead marked by the
//! invalidation itself ([`propagation`]), so a hit never checks its dependencies one by one.

mod dependency;
mod edge_table;
mod generation;
mod propagation;
mod tag;
mod tag_registry;

pub(crate) use dependency::{AddedEdge, Dependent, ResultSources};
pub(crate) use generation::{Generation, InvalidationKind, InvalidationLog};
#[cfg(feature = "redis")]
pub(crate) use propagation::invalidate_remote_dependents;
pub(crate) use propagation::{invalidate_group, invalidate_key_dependents};
pub(crate) use tag::{TagId, TagSet, compute_tag_id};
pub(crate) use tag_registry::{TagHistoryGuard, TagRegistry};
