//! Benchmarks stampede-cached and its peers; `docs/performance.md` has the results.
//!
//! Each benchmark runs in its own process, so that it starts with empty static caches and a new
//! heap. Within a benchmark, the samples of the implementations are interleaved.

mod adapter;
mod benchmarks;
mod chart;
mod heap;
mod implementations;
mod origin;
mod table;
mod timing;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use table::Table;

/// Compares stampede-cached with other caches and prints a Markdown table for each benchmark.
#[derive(Parser)]
struct Options {
    /// Run only the benchmarks whose names start with one of these prefixes.
    filters: Vec<String>,
    /// Print the names of the benchmarks without running them.
    #[arg(long)]
    list: bool,
    /// A directory of access traces for `hit-ratio`: *.txt.gz, one decimal key per line.
    #[arg(long, value_name = "DIRECTORY")]
    traces: Option<PathBuf>,
    /// Write a chart of the main `hit` benchmarks to this file.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Run this benchmark in this process and print its table as JSON.
    #[arg(long, hide = true)]
    child: Option<String>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(name) = &options.child {
        let benchmark = benchmarks::ALL.iter().find(|benchmark| benchmark.0 == name);
        let table = benchmark.context("`--child` names no benchmark")?.1(&options)?;
        println!("{}", serde_json::to_string(&table)?);
        return Ok(());
    }

    let filters = &options.filters;
    let names: Vec<_> = (benchmarks::ALL.iter().map(|benchmark| benchmark.0))
        .filter(|name| filters.is_empty() || filters.iter().any(|filter| name.starts_with(filter)))
        .collect();
    ensure!(
        !names.is_empty(),
        "no benchmark name starts with any of {filters:?}; `--list` prints the names"
    );
    if options.list {
        println!("{}", names.join("\n"));
        return Ok(());
    }
    ensure!(
        !cfg!(debug_assertions),
        "benchmarks require a release build; pass `--release` to cargo"
    );

    let mut tables = Vec::new();
    for name in names {
        let table = run_in_child_process(name).with_context(|| format!("running {name}"))?;
        println!("## {name}\n\n{table}");
        tables.push((name, table));
    }
    if let Some(path) = &options.svg {
        std::fs::write(path, chart::draw_chart(&tables)?)
            .with_context(|| format!("writing {}", path.display()))?;
    }
    Ok(())
}

fn run_in_child_process(name: &str) -> Result<Table> {
    let output = Command::new(std::env::current_exe()?)
        .args(["--child", name])
        .args(std::env::args_os().skip(1))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the child process failed with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
