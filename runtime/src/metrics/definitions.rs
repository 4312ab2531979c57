//! The table of metrics: each one's name, description, kind and source in the statistics.

use self::Series::{Labeled, Single};
use self::Source::{Cache, Origin};
use crate::stats::{BreakerState, OriginStats, Stats};
#[cfg(feature = "redis")]
use crate::stats::{LinkState, RedisStats};

/// The prefix of every metric name.
pub(super) const NAMESPACE: &str = "stampede_cached";

/// The histogram of [`Stats::load_time`], which is the only metric outside [`METRICS`].
pub(super) const LOAD_DURATION_NAME: &str = "load_duration";
pub(super) const LOAD_DURATION_DESCRIPTION: &str = "Execution time of function bodies.";

/// The label that holds a cache's name.
pub(super) const CACHE_LABEL: &str = "cache";
/// The label that holds an origin's name.
pub(super) const ORIGIN_LABEL: &str = "origin";

pub(super) struct Metric {
    /// The name without [`NAMESPACE`] and without an exporter's suffix, such as `_total`.
    pub(super) name: &'static str,
    pub(super) description: &'static str,
    pub(super) kind: MetricKind,
    pub(super) source: Source,
}

#[derive(Clone, Copy)]
pub(super) enum MetricKind {
    Counter,
    Gauge,
}

/// The statistics type that a metric reads.
pub(super) enum Source {
    Cache(Series<Stats>),
    #[cfg(feature = "redis")]
    Redis(Series<RedisStats>),
    Origin(Series<OriginStats>),
}

type Getter<S> = fn(&S) -> u64;

/// The series that a metric has for each cache or origin name.
pub(super) enum Series<S: 'static> {
    Single(Getter<S>),
    /// A label name, and one series for each of that label's values.
    Labeled(&'static str, &'static [(&'static str, Getter<S>)]),
}

const fn define_counter(name: &'static str, description: &'static str, source: Source) -> Metric {
    Metric { name, description, kind: MetricKind::Counter, source }
}

const fn define_gauge(name: &'static str, description: &'static str, source: Source) -> Metric {
    Metric { name, description, kind: MetricKind::Gauge, source }
}

#[rustfmt::skip]
pub(super) const METRICS: &[Metric] = &[
    define_counter("calls", "Calls, by lookup result.", Cache(Labeled("result", &[
        ("fresh_hit", |stats| stats.fresh_hits),
        ("stale_hit", |stats| stats.stale_hits),
        ("negative_hit", |stats| stats.negative_hits),
        ("miss", |stats| stats.misses),
        ("coalesced", |stats| stats.coalesced),
    ]))),
    define_counter("fallbacks", "Calls that waited and were then served a stale value.",
        Cache(Single(|stats| stats.fallbacks))),
    define_counter("refusals", "Calls rejected by a timeout, a busy origin or an open breaker.",
        Cache(Single(|stats| stats.refusals))),
    define_counter("loads_started", "Loads started, by cause.", Cache(Labeled("cause", &[
        ("miss", |stats| stats.loads.miss),
        ("early", |stats| stats.loads.early),
        ("stale", |stats| stats.loads.stale),
        ("timer", |stats| stats.loads.timer),
    ]))),
    define_counter("loads_ended", "Loads ended, by outcome.", Cache(Labeled("outcome", &[
        ("value", |stats| stats.outcomes.value),
        ("not_found", |stats| stats.outcomes.not_found),
        ("error", |stats| stats.outcomes.error),
        ("panic", |stats| stats.outcomes.panic),
        ("timeout", |stats| stats.outcomes.timeout),
        ("refused", |stats| stats.outcomes.refused),
        ("dropped", |stats| stats.outcomes.dropped),
    ]))),
    define_counter("background_failures", "Loads that failed with no caller waiting for them.",
        Cache(Single(|stats| stats.background_failures))),
    define_counter("unrequested_rows", "Rows that a batch load returned for ids that it was not given.",
        Cache(Single(|stats| stats.unrequested_rows))),
    define_counter("evictions", "Entries evicted to stay within capacity.",
        Cache(Single(|stats| stats.evictions))),
    define_gauge("loads_running", "Loads that are running or queued.",
        Cache(Single(|stats| stats.loads_running))),
    define_gauge("entries", "Stored entries.", Cache(Single(|stats| stats.entries))),
    define_gauge("weight", "Total weight of the stored entries.",
        Cache(Single(|stats| stats.weight))),
    define_gauge("instances", "Caches with this name, by execution mode.", Cache(Labeled("mode", &[
        ("spawned", |stats| (!stats.inline).into()),
        ("inline", |stats| stats.inline.into()),
    ]))),

    #[cfg(feature = "redis")]
    define_counter("redis_events", "Redis operations of a distributed cache, by result.",
        Source::Redis(Labeled("event", &[
            ("hit", |stats| stats.hits),
            ("miss", |stats| stats.misses),
            ("lease_wait", |stats| stats.lease_waits),
            ("error", |stats| stats.errors),
            ("decode_failure", |stats| stats.decode_failures),
            ("unshared", |stats| stats.unshared),
        ]))),
    #[cfg(feature = "redis")]
    define_gauge("redis_up", "Whether a distributed cache's Redis connection is up.",
        Source::Redis(Single(|stats| (stats.link == LinkState::Up).into()))),

    define_gauge("origin_permits_in_use", "Loads that hold a permit.",
        Origin(Single(|stats| stats.permits_in_use as u64))),
    define_gauge("origin_limit", "Maximum number of concurrent loads, or 0 for no limit.",
        Origin(Single(|stats| stats.limit.unwrap_or(0) as u64))),
    define_gauge("origin_loads_queued", "Loads that are waiting for a permit.",
        Origin(Single(|stats| stats.queued as u64))),
    define_gauge("origin_breaker", "Origins with this name, by circuit breaker state.",
        Origin(Labeled("state", &[
            ("closed", |stats| (stats.breaker == BreakerState::Closed).into()),
            ("open", |stats| (stats.breaker == BreakerState::Open).into()),
            ("half_open", |stats| (stats.breaker == BreakerState::HalfOpen).into()),
        ]))),
];
