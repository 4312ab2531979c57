//! Sums the counters of several caches.

use super::snapshot::{LoadCauses, LoadOutcomes, Stats};

impl Stats {
    /// Adds the monotonic counters of `other`. Gauges, such as `entries`, are left unchanged, because
    /// `other` may describe a cache that has been dropped.
    pub(crate) fn merge(&mut self, other: &Stats) {
        // The patterns are exhaustive, so that a new field does not compile until it is handled here.
        let Stats {
            fresh_hits,
            stale_hits,
            negative_hits,
            misses,
            coalesced,
            fallbacks,
            refusals,
            loads: LoadCauses { miss, early, stale, timer },
            outcomes: LoadOutcomes { value, not_found, error, panic, timeout, refused, dropped },
            background_failures,
            unrequested_rows,
            load_time,
            evictions,
            #[cfg(feature = "redis")]
            redis,
            name: _,
            inline: _,
            loads_running: _,
            entries: _,
            weight: _,
        } = other;

        self.fresh_hits += fresh_hits;
        self.stale_hits += stale_hits;
        self.negative_hits += negative_hits;
        self.misses += misses;
        self.coalesced += coalesced;
        self.fallbacks += fallbacks;
        self.refusals += refusals;
        self.background_failures += background_failures;
        self.unrequested_rows += unrequested_rows;
        self.evictions += evictions;
        self.load_time.merge(load_time);

        self.loads.miss += miss;
        self.loads.early += early;
        self.loads.stale += stale;
        self.loads.timer += timer;

        self.outcomes.value += value;
        self.outcomes.not_found += not_found;
        self.outcomes.error += error;
        self.outcomes.panic += panic;
        self.outcomes.timeout += timeout;
        self.outcomes.refused += refused;
        self.outcomes.dropped += dropped;

        #[cfg(feature = "redis")]
        if let Some(redis) = redis {
            let super::RedisStats {
                hits,
                misses,
                lease_waits,
                errors,
                decode_failures,
                unshared,
                link: _,
            } = redis;
            let totals = self.redis.get_or_insert_default();
            totals.hits += hits;
            totals.misses += misses;
            totals.lease_waits += lease_waits;
            totals.errors += errors;
            totals.decode_failures += decode_failures;
            totals.unshared += unshared;
        }
    }
}
