//! Whether an entry is served, refreshed or reloaded at a given time.
//!
//! ```text
//! stored_at            fresh_until        + swr          + max(swr, stale_if_error)
//!     |  fresh  | XFetch  |  stale, refreshed  |  served only after a failure  |  removed
//! ```
//!
//! Early refresh is XFetch: in the second half of the ttl, a hit starts a refresh with probability
//! `exp(-remaining / (beta × load duration))`.

use std::time::Duration;

use super::Policy;
use crate::stats::LoadCause;
use crate::time::{Timestamp, to_nanos};

/// The greatest value of `-ln(u)` for a 32-bit sample. More than this many load durations before
/// expiry no sample starts a refresh, so hits take none.
const XFETCH_MAX_FACTOR: f64 = 22.2;

/// The random sample that never starts an early refresh.
pub(crate) const NO_EARLY_REFRESH_SAMPLE: u32 = u32::MAX;

/// A snapshot of the times that decide a lookup.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryTiming {
    pub(crate) stored_at: Timestamp,
    pub(crate) fresh_until: Timestamp,
    pub(crate) load_duration: Duration,
    pub(crate) refresh_delay: RefreshDelay,
    pub(crate) is_negative: bool,
    /// Whether an `expire*` call, and not only the ttl, made the entry stale.
    pub(crate) is_expired_explicitly: bool,
}

/// The time before which no refresh of an entry starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RefreshDelay {
    pub(crate) not_before: Timestamp,
    pub(crate) reason: DelayReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DelayReason {
    /// XFetch cannot fire yet. This only keeps hits on the fast path, and never changes a decision.
    NotDue,
    /// The last refresh failed.
    Backoff,
    /// The last refresh returned a value that is not fresh, or that `cache_if` rejected.
    NoFreshValue,
    /// A refresh is running or queued.
    InProgress,
}

impl RefreshDelay {
    pub(crate) const NONE: RefreshDelay =
        RefreshDelay { not_before: Timestamp::ZERO, reason: DelayReason::NotDue };

    /// Whether the delay prevents a refresh at `now`.
    pub(crate) fn is_active(self, now: Timestamp) -> bool {
        self.reason != DelayReason::NotDue && now < self.not_before
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LookupDecision {
    Hit,
    /// Serve the entry, and start a load for later callers.
    HitAndRefresh(LoadCause),
    Miss,
}

/// The age and the expiry of a result, as [`observe`](crate::observe) reports them.
#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    /// When the oldest data in the result was loaded.
    pub(crate) loaded_at: Timestamp,
    pub(crate) fresh_until: Timestamp,
}

impl Freshness {
    /// Of a result that is not stored: no age, and no remaining ttl.
    pub(crate) const NONE: Freshness =
        Freshness { loaded_at: Timestamp::MAX, fresh_until: Timestamp::ZERO };
}

impl EntryTiming {
    pub(crate) fn new(
        stored_at: Timestamp,
        ttl: Duration,
        load_duration: Duration,
        is_negative: bool,
    ) -> Self {
        EntryTiming {
            stored_at,
            fresh_until: stored_at + ttl,
            load_duration,
            refresh_delay: RefreshDelay::NONE,
            is_negative,
            is_expired_explicitly: false,
        }
    }

    pub(crate) fn decide_lookup(
        &self,
        policy: &Policy,
        now: Timestamp,
        random_sample: u32,
    ) -> LookupDecision {
        let is_delayed = self.refresh_delay.is_active(now);
        let cause = if now < self.fresh_until {
            let is_due = !is_delayed && self.should_refresh_early(policy.beta, now, random_sample);
            is_due.then_some(LoadCause::EarlyRefresh)
        } else if self.is_within_swr(policy, now) {
            (!is_delayed).then_some(LoadCause::Stale)
        } else if self.is_in_backoff(now) && now < self.get_stale_deadline(policy) {
            None
        } else {
            return LookupDecision::Miss;
        };
        cause.map_or(LookupDecision::Hit, LookupDecision::HitAndRefresh)
    }

    pub(crate) fn is_within_swr(&self, policy: &Policy, now: Timestamp) -> bool {
        !self.is_negative && now < self.fresh_until + policy.swr
    }

    pub(crate) fn is_in_backoff(&self, now: Timestamp) -> bool {
        self.refresh_delay.reason == DelayReason::Backoff && self.refresh_delay.is_active(now)
    }

    /// The time until which the entry can be served, if only as a stale fallback.
    pub(crate) fn get_stale_deadline(&self, policy: &Policy) -> Timestamp {
        if self.is_negative {
            self.fresh_until
        } else {
            self.fresh_until + policy.get_stale_window()
        }
    }

    fn should_refresh_early(&self, beta: f64, now: Timestamp, random_sample: u32) -> bool {
        if now < self.get_earliest_refresh_time(beta) {
            return false;
        }
        let uniform = (f64::from(random_sample) + 1.0) / (f64::from(u32::MAX) + 1.0);
        now >= self.get_xfetch_time(beta * uniform.ln().abs())
    }

    /// The first time at which any sample can start an early refresh.
    pub(crate) fn get_earliest_refresh_time(&self, beta: f64) -> Timestamp {
        self.get_xfetch_time(beta * XFETCH_MAX_FACTOR)
    }

    fn get_xfetch_time(&self, factor: f64) -> Timestamp {
        if self.fresh_until == Timestamp::MAX {
            return Timestamp::MAX;
        }
        // Every stored entry computes this, so it avoids the conversions of `Duration`.
        let (stored_at, fresh_until) = (self.stored_at.as_nanos(), self.fresh_until.as_nanos());
        let lead_nanos = (to_nanos(self.load_duration) as f64 * factor + 0.5) as u64;
        Timestamp::from_nanos(
            fresh_until - lead_nanos.min(fresh_until.saturating_sub(stored_at) / 2),
        )
    }

    /// When `refresh_ahead` reloads the entry: early enough for a slower load and a retry, and for the
    /// `backlog`, which is the time that the cache needs to reload all of its entries.
    pub(crate) fn get_refresh_ahead_time(&self, backlog: Duration) -> Timestamp {
        let ttl = self.get_ttl();
        let own_lead_time = self.load_duration.saturating_mul(4).clamp(ttl / 5, ttl / 2);
        self.subtract_lead_time(own_lead_time.max(backlog.min(ttl - ttl / 10)))
    }

    fn subtract_lead_time(&self, lead_time: Duration) -> Timestamp {
        match self.fresh_until {
            Timestamp::MAX => Timestamp::MAX,
            fresh_until => fresh_until - lead_time,
        }
    }

    pub(crate) fn get_ttl(&self) -> Duration {
        self.fresh_until.saturating_duration_since(self.stored_at)
    }
}

#[cfg(test)]
mod tests {
    use super::LookupDecision::{Hit, HitAndRefresh, Miss};
    use super::*;
    use crate::time::saturating_mul_f64;

    const SECOND: Duration = Duration::from_secs(1);

    fn to_timestamp(seconds: u32) -> Timestamp {
        Timestamp::ZERO + SECOND * seconds
    }

    fn create_one_minute_timing(load_duration: Duration) -> EntryTiming {
        EntryTiming::new(to_timestamp(0), SECOND * 60, load_duration, false)
    }

    fn create_delayed_timing(not_before: u32, reason: DelayReason) -> EntryTiming {
        let refresh_delay = RefreshDelay { not_before: to_timestamp(not_before), reason };
        EntryTiming { refresh_delay, ..create_one_minute_timing(SECOND) }
    }

    #[test]
    fn early_refresh_probability_follows_xfetch_formula() {
        let policy = Policy { beta: 1.5, ..Policy::default() };
        for load_duration in [200, 50_000, 2_000_000].map(Duration::from_micros) {
            for remaining_loads in [0.1, 1.0, 3.0, 8.0] {
                let timing = create_one_minute_timing(load_duration);
                let now = timing.fresh_until - saturating_mul_f64(load_duration, remaining_loads);
                let samples = (0..=u32::MAX).step_by(1 << 16);
                let refreshes =
                    samples.filter(|sample| timing.decide_lookup(&policy, now, *sample) != Hit);
                let actual = refreshes.count() as f64 / 65_536.0;
                let expected = (-remaining_loads / policy.beta).exp();
                assert!((actual - expected).abs() < 1e-4, "{actual} for {expected}");
            }
        }
    }

    #[test]
    fn no_sample_refreshes_before_earliest_time_or_in_first_half() {
        let policy = Policy::default();
        for load_duration in [Duration::ZERO, SECOND / 10, SECOND * 1_000, Duration::MAX] {
            let timing = create_one_minute_timing(load_duration);
            let earliest = timing.get_earliest_refresh_time(policy.beta);
            assert!(earliest >= to_timestamp(30));
            for sample in [0, 1, u32::MAX] {
                let now = earliest - Duration::from_nanos(1);
                assert_eq!(timing.decide_lookup(&policy, now, sample), Hit);
            }
        }
    }

    #[test]
    fn zero_beta_never_refreshes_early() {
        let policy = Policy { beta: 0.0, ..Policy::default() };
        let now = to_timestamp(60) - Duration::from_nanos(1);
        for sample in [0, u32::MAX] {
            assert_eq!(create_one_minute_timing(SECOND).decide_lookup(&policy, now, sample), Hit);
        }
    }

    #[test]
    fn refresh_delay_prevents_early_refresh() {
        let timing = create_delayed_timing(59, DelayReason::InProgress);
        let decide = |now| timing.decide_lookup(&Policy::default(), to_timestamp(now), 0);
        assert_eq!((decide(58), decide(59)), (Hit, HitAndRefresh(LoadCause::EarlyRefresh)));
    }

    #[test]
    fn value_past_swr_is_served_only_during_backoff() {
        let policy = Policy { swr: SECOND * 10, stale_if_error: SECOND * 30, ..Policy::default() };
        let decide = |now, reason| {
            create_delayed_timing(1_000, reason).decide_lookup(&policy, to_timestamp(now), 0)
        };
        assert_eq!(decide(69, DelayReason::InProgress), Hit);
        assert_eq!(decide(70, DelayReason::InProgress), Miss);
        assert_eq!(decide(89, DelayReason::Backoff), Hit);
        assert_eq!(decide(90, DelayReason::Backoff), Miss);
    }

    #[test]
    fn refresh_ahead_lead_time_covers_backlog_up_to_nine_tenths_of_ttl() {
        let timing = create_one_minute_timing(SECOND);
        let times = [0, 20, 600].map(|backlog| timing.get_refresh_ahead_time(SECOND * backlog));
        assert_eq!(times, [48, 40, 6].map(to_timestamp));
    }
}
