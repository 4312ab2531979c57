//! Sends the same traffic to a simulated origin with and without each protection.
//!
//! ```text
//! cargo run --release --example stampede
//! cargo run --release --example stampede -- outage --svg outage.svg
//! ```

mod chart;
mod flags;
mod origin;
mod report;
mod scenarios;
mod service;
mod span_log;
mod traffic;

use std::fs::{self, File};
use std::io::{self, Write};

use anyhow::Context;
use clap::Parser;

fn main() -> anyhow::Result<()> {
    let flags = flags::Flags::parse();
    let settings = flags.resolve_settings().unwrap_or_else(|error| error.exit());
    if let Some(path) = &flags.svg {
        // An unwritable path is reported before the measurement, which can take a minute.
        let opened = File::options().append(true).create(true).open(path);
        opened.with_context(|| format!("cannot write {}", path.display()))?;
    }

    let report = flags.scenario.run(settings)?;

    if let Some(path) = &flags.svg {
        fs::write(path, chart::draw_chart(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(write!(io::stdout(), "\n{report}")?)
}
