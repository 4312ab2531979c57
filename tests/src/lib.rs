//! Test support: a mock origin, and functions that drive callers on a paused clock.

mod callers;
mod mock_origin;
mod runtime;

pub use callers::{
    BoxFuture, CallerSet, measure_elapsed, millis, poll_once, run_until_idle, secs, spawn_callers,
};
pub use mock_origin::{Latch, MockBehavior, MockError, MockOrigin};
pub use runtime::{create_paused_runtime, run_with_watchdog};
