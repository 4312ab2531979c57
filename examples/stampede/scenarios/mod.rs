//! The scenarios. Each makes the same calls with and without a protection.

mod cold_start;
mod error_sharing;
mod expiry_wave;
mod hot_key;
mod n_plus_one;
mod outage;
mod penetration;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use clap::ValueEnum;
use tokio::runtime::{Builder, Runtime};

use crate::flags::{Clock, Settings};
use crate::report::Report;

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(crate) enum Scenario {
    /// One key expires repeatedly under heavy traffic
    #[default]
    HotKey,
    /// The origin is down for two thirds of the run
    Outage,
    /// A burst of callers reads one uncached key while the origin is down
    OutageBurst,
    /// Steady traffic reads one uncached key while the origin is down
    OutageSteady,
    /// Every call reads a different key, and the cache is empty
    ColdStart,
    /// Half the calls read ids that do not exist
    Penetration,
    /// Keys that were loaded together expire together
    ExpiryWave,
    /// Each call reads a list of 50 ids
    NPlusOne,
}

impl Scenario {
    pub(crate) fn get_default_settings(self) -> Settings {
        let (rate, ttl_secs, load_millis, duration_millis, clock) = match self {
            Self::HotKey => (5_000, 3, 300, 10_000, Clock::Real),
            Self::Outage => (1_000, 10, 300, 180_000, Clock::Simulated),
            Self::OutageBurst => (1_000_000, 60, 5_000, 10, Clock::Simulated),
            Self::OutageSteady => (500, 60, 1_000, 120_000, Clock::Simulated),
            Self::ColdStart => (5_000, 60, 40, 2_000, Clock::Simulated),
            Self::Penetration => (10_000, 60, 5, 20_000, Clock::Simulated),
            Self::ExpiryWave => (10_000, 60, 20, 80_000, Clock::Simulated),
            Self::NPlusOne => (100, 10, 20, 30_000, Clock::Simulated),
        };
        Settings {
            rate,
            ttl: Duration::from_secs(ttl_secs),
            load_time: Duration::from_millis(load_millis),
            duration: Duration::from_millis(duration_millis),
            clock,
        }
    }

    pub(crate) fn run(self, settings: Settings) -> io::Result<Report> {
        let runtime = match settings.clock {
            Clock::Real => Runtime::new()?,
            Clock::Simulated => {
                Builder::new_current_thread().enable_time().start_paused(true).build()?
            }
        };
        Ok(match self {
            Self::HotKey => runtime.block_on(hot_key::run_scenario(settings)),
            Self::Outage => runtime.block_on(outage::run_scenario(settings)),
            Self::OutageBurst | Self::OutageSteady => {
                runtime.block_on(error_sharing::run_scenario(settings))
            }
            Self::ColdStart => runtime.block_on(cold_start::run_scenario(settings)),
            Self::Penetration => runtime.block_on(penetration::run_scenario(settings)),
            Self::NPlusOne => runtime.block_on(n_plus_one::run_scenario(settings)),
            Self::ExpiryWave => runtime.block_on(expiry_wave::run_scenario(settings)),
        })
    }
}
