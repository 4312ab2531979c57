//! The circuit breaker: a state machine with no clock or lock of its own.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | closed | `failure_threshold` consecutive failures | open |
//! | open | a load requests admission after `open_duration` | half-open, with that load as the probe |
//! | half-open | the probe succeeds | closed |
//! | half-open | the probe fails | open |
//! | half-open | the probe is cancelled or passes its deadline | half-open, with the next load as the probe |
//!
//! Loads are identified by their root load id. A probe's nested loads on the same origin share its
//! id and are admitted with it; otherwise the probe could never succeed.

use std::time::Duration;

use crate::stats::BreakerState;
use crate::time::Timestamp;
use crate::types::Error;

/// The parameters of a circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BreakerConfig {
    /// The number of consecutive failures that opens the breaker.
    pub(crate) failure_threshold: u32,
    /// How long an open breaker rejects loads before it admits a probe.
    pub(crate) open_duration: Duration,
}

pub(super) struct CircuitBreaker {
    config: BreakerConfig,
    state: CircuitState,
}

#[derive(Clone, Copy)]
enum CircuitState {
    Closed {
        failure_count: u32,
    },
    Open {
        until: Timestamp,
    },
    HalfOpen {
        probe_id: u64,
        /// Stall detection covers only permit holders. This deadline also replaces a probe that
        /// hangs while it is queued or suspended.
        deadline: Timestamp,
    },
}

impl CircuitBreaker {
    pub(super) fn new(config: BreakerConfig) -> Self {
        CircuitBreaker { config, state: CircuitState::Closed { failure_count: 0 } }
    }

    pub(super) fn get_state(&self, now: Timestamp) -> BreakerState {
        match self.state {
            CircuitState::Closed { .. } => BreakerState::Closed,
            CircuitState::Open { until } if now < until => BreakerState::Open,
            CircuitState::Open { .. } | CircuitState::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    /// Returns the error for a load that is rejected for one whole `open_duration`.
    pub(super) fn create_open_error(&self) -> Error {
        Error::CircuitOpen { retry_after: self.config.open_duration }
    }

    /// Admits or rejects a load. A load that becomes the probe has `stall_timeout` to finish.
    pub(super) fn admit_load(
        &mut self,
        root_load_id: u64,
        stall_timeout: Duration,
        now: Timestamp,
    ) -> Result<(), Error> {
        match self.state {
            CircuitState::Closed { .. } => Ok(()),
            CircuitState::Open { until } if now < until => {
                Err(Error::CircuitOpen { retry_after: until.saturating_duration_since(now) })
            }
            CircuitState::HalfOpen { probe_id, .. } if probe_id == root_load_id => Ok(()),
            CircuitState::HalfOpen { deadline, .. } if now < deadline => {
                Err(self.create_open_error())
            }
            CircuitState::Open { .. } | CircuitState::HalfOpen { .. } => {
                let deadline = now + stall_timeout;
                self.state = CircuitState::HalfOpen { probe_id: root_load_id, deadline };
                Ok(())
            }
        }
    }

    /// Records a successful load. Returns the new state if that closes the breaker.
    pub(super) fn record_success(&mut self, root_load_id: u64) -> Option<BreakerState> {
        let is_probe = self.is_probe(root_load_id);
        if is_probe || matches!(self.state, CircuitState::Closed { .. }) {
            self.state = CircuitState::Closed { failure_count: 0 };
        }
        is_probe.then_some(BreakerState::Closed)
    }

    /// Records a failed load. Returns the new state if that opens the breaker.
    pub(super) fn record_failure(
        &mut self,
        root_load_id: u64,
        now: Timestamp,
    ) -> Option<BreakerState> {
        if let CircuitState::Closed { failure_count } = &mut self.state {
            *failure_count += 1;
            if *failure_count < self.config.failure_threshold {
                return None;
            }
        } else if !self.is_probe(root_load_id) {
            // The load started before the breaker opened, so its result is out of date.
            return None;
        }
        self.state = CircuitState::Open { until: now + self.config.open_duration };
        Some(BreakerState::Open)
    }

    /// If `load_id` is the probe, lets the next load become the probe immediately.
    pub(super) fn cancel_probe(&mut self, load_id: u64) {
        if self.is_probe(load_id) {
            self.state = CircuitState::Open { until: Timestamp::ZERO };
        }
    }

    fn is_probe(&self, load_id: u64) -> bool {
        matches!(self.state, CircuitState::HalfOpen { probe_id, .. } if probe_id == load_id)
    }
}
