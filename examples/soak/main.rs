//! Runs the library under injected faults, records every read and write, and checks that history.
//!
//! A child process makes the calls, so that the history does not count towards its memory. With the
//! feature `redis`, two child processes share Redis, with injected faults and topology changes.

#[cfg(feature = "redis")]
mod deployment;
#[cfg(feature = "redis")]
mod distributed;
mod event;
mod history;
mod node;
mod resource_growth;
mod service;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use event::Event;

/// Runs the library under injected faults, and fails on an incorrect result or on resource growth.
#[derive(Parser)]
struct Arguments {
    /// How long to run. Memory usage takes about a minute to stabilize.
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    time: Duration,
    /// The mean time that each caller sleeps after every four calls.
    #[arg(long, default_value = "20ms", value_parser = humantime::parse_duration)]
    call_interval: Duration,
    /// The form in which Redis is deployed.
    #[cfg(feature = "redis")]
    #[arg(long, default_value = "standalone")]
    topology: deployment::Topology,
    /// Runs as a child process, with the URL of its Redis if it has one.
    #[arg(long, hide = true)]
    node: Option<Option<String>>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(_url) = arguments.node {
        #[cfg(feature = "redis")]
        distributed::connect_to_redis(arguments.topology, &_url.context("a node needs a URL")?)?;
        node::run_node(arguments.time, arguments.call_interval);
        return Ok(());
    }
    #[cfg(feature = "redis")]
    let nodes = distributed::record_nodes(arguments.topology, arguments.time)?;
    #[cfg(not(feature = "redis"))]
    let nodes = [record_node(None)?];
    let mut violations = history::check_history(&nodes);
    for (index, events) in nodes.iter().enumerate() {
        println!("\nnode {index}");
        violations.extend(resource_growth::check_growth(events));
    }
    violations.iter().take(20).for_each(|violation| eprintln!("{violation}"));
    ensure!(violations.is_empty(), "{} violations", violations.len());
    println!("\nno violations");
    Ok(())
}

/// Runs a node to completion, and returns its events.
fn record_node(url: Option<String>) -> Result<Vec<Event>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).arg("--node").args(url).stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot start a node")?;
    let lines = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
    let events = lines.map(|line| Ok(serde_json::from_str(&line?)?)).collect();
    let status = child.wait()?;
    ensure!(status.success(), "a node exited with {status}");
    events
}
