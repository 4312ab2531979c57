//! Exponential backoff between the failed refreshes of one key.

use std::time::Duration;

use crate::time::saturating_mul_f64;

const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The delay after a failure that followed `earlier_failure_count` others. `random_sample` shortens
/// it by up to a quarter.
pub(crate) fn compute_backoff(
    ttl: Duration,
    earlier_failure_count: u8,
    random_sample: u32,
) -> Duration {
    let initial = ttl.clamp(Duration::from_millis(1), INITIAL_BACKOFF);
    let full =
        saturating_mul_f64(initial, f64::from(earlier_failure_count).exp2()).min(MAX_BACKOFF);
    saturating_mul_f64(full, 1.0 - 0.25 * f64::from(random_sample) / f64::from(u32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn backoff_doubles_from_ttl_or_one_second_to_thirty_seconds() {
        let delays =
            [0, 1, 4, 5, 255].map(|count| compute_backoff(SECOND * 60, count, 0).as_secs());
        assert_eq!(delays, [1, 2, 16, 30, 30]);
        assert_eq!(compute_backoff(SECOND / 4, 0, 0), SECOND / 4);
        assert_eq!(compute_backoff(SECOND, 2, u32::MAX), SECOND * 3);
    }
}
