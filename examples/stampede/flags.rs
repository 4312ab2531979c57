//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum, value_parser};

use crate::scenarios::Scenario;

/// The limit on calls per run. Every call that waits is kept in memory for the timelines.
const MAX_CALL_COUNT: u64 = 10_000_000;

/// Sends the same traffic to a simulated origin with and without each protection.
///
/// Each scenario has its own defaults, and prints the settings that it used.
#[derive(Debug, Parser)]
#[command(name = "stampede")]
pub(crate) struct Flags {
    /// The failure mode to simulate
    #[arg(value_enum, default_value_t)]
    pub(crate) scenario: Scenario,

    /// Calls per second
    #[arg(long, value_parser = value_parser!(u32).range(1..=1_000_000))]
    rate: Option<u32>,

    /// How long a value is fresh, such as 3s
    #[arg(long, value_parser = parse_duration)]
    ttl: Option<Duration>,

    /// The latency of an idle origin, such as 300ms
    #[arg(long, value_parser = parse_duration)]
    load_time: Option<Duration>,

    /// The duration of the traffic, for each row of the table
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,

    /// The clock to run on
    #[arg(long, value_enum)]
    clock: Option<Clock>,

    /// Write the timelines to this SVG file
    #[arg(long, value_name = "FILE")]
    pub(crate) svg: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Clock {
    /// Wall-clock time, on every core
    Real,
    /// Tokio's paused clock, on one thread: waiting takes no wall time and a hit measures zero
    Simulated,
}

/// A scenario's defaults, with the flags applied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) rate: u32,
    pub(crate) ttl: Duration,
    pub(crate) load_time: Duration,
    pub(crate) duration: Duration,
    pub(crate) clock: Clock,
}

impl Settings {
    pub(crate) fn get_call_count(&self) -> u64 {
        (self.duration * self.rate).as_secs()
    }
}

impl Flags {
    pub(crate) fn resolve_settings(&self) -> Result<Settings, clap::Error> {
        let defaults = self.scenario.get_default_settings();
        let settings = Settings {
            rate: self.rate.unwrap_or(defaults.rate),
            ttl: self.ttl.unwrap_or(defaults.ttl),
            load_time: self.load_time.unwrap_or(defaults.load_time),
            duration: self.duration.unwrap_or(defaults.duration),
            clock: self.clock.unwrap_or(defaults.clock),
        };
        match settings.get_call_count() {
            1..=MAX_CALL_COUNT => Ok(settings),
            call_count => Err(Self::command().error(
                ErrorKind::ValueValidation,
                format!(
                    "--rate times --duration makes {call_count} calls; choose 1 to {MAX_CALL_COUNT}"
                ),
            )),
        }
    }
}

fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);
    anyhow::ensure!(allowed.contains(&duration), "the duration must be from 1ms to 24h");
    Ok(duration)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn parse_command_line(line: &str) -> Result<(Scenario, Settings), clap::Error> {
        let flags = Flags::try_parse_from(["stampede"].into_iter().chain(line.split(' ')))?;
        Ok((flags.scenario, flags.resolve_settings()?))
    }

    #[test]
    fn flag_overrides_only_its_own_default() {
        let (_, settings) = parse_command_line("outage --ttl 1.5s").unwrap();
        assert_eq!(settings.ttl, Duration::from_millis(1_500));
        assert_eq!(settings.rate, Scenario::Outage.get_default_settings().rate);
    }

    #[test]
    fn invalid_flag_error_names_allowed_values() {
        for (line, expected_message) in [
            ("unknown-scenario", "expiry-wave"),
            ("--rate 0", "1..=1000000"),
            ("--ttl 3", "time unit needed"),
            ("--load-time 0s", "1ms to 24h"),
            ("--duration 5M", "1ms to 24h"),
            ("--rate 1 --duration 10ms", "makes 0 calls"),
            ("--rate 1000000 --duration 1h", "choose 1 to 10000000"),
        ] {
            let message = parse_command_line(line).unwrap_err().to_string();
            assert!(message.contains(expected_message), "{line}: {message}");
        }
    }
}
