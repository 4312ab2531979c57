//! Timestamps, clocks and timers. All of them follow tokio's clock, paused or not.

pub(crate) mod clock;
mod deadline_timer;
mod log_rate_limiter;
mod timestamp;

pub(crate) use deadline_timer::DeadlineTimer;
pub(crate) use log_rate_limiter::LogRateLimiter;
pub(crate) use timestamp::{AtomicTimestamp, Timestamp, saturating_mul_f64, to_nanos};
