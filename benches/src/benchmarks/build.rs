//! The build-time cost of the attribute, measured on programs generated under `target/`.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::table::{STAMPEDE_CACHED, Table};
use crate::timing::compute_median;

const CACHED: &str = "cached";
const ROUND_COUNT: usize = 3;

/// A tokio program whose functions are cached by one library, with singleflight and a capacity.
struct Program {
    library: &'static str,
    attribute: &'static str,
    directory: PathBuf,
}

pub(super) fn measure_clean_build() -> Result<Table> {
    let programs = create_programs()?;
    let times = measure_interleaved(&programs, ROUND_COUNT, |program, _| {
        program.write_source(1, 0)?;
        program.run_cargo(&["clean"])?;
        program.time_cargo(&["build"])
    })?;
    let title = "A clean debug build of a small tokio program";
    let mut table = Table::new(title, &["seconds", "crates"]);
    for (program, time) in programs.iter().zip(times) {
        let tree = program.run_cargo(&["tree", "--prefix=none", "--no-dedupe"])?;
        let crate_count = tree.lines().skip(1).collect::<HashSet<_>>().len();
        table.add_row(program.library, [time, crate_count as f64]);
    }
    Ok(table.compare_with_peer(CACHED, 1.0))
}

pub(super) fn measure_rebuild() -> Result<Table> {
    const FUNCTION_COUNT: usize = 200;

    let programs = create_programs()?;
    for program in &programs {
        program.write_source(1, 0)?;
        program.run_cargo(&["build", "--release"])?;
        program.write_source(FUNCTION_COUNT, ROUND_COUNT)?;
        program.run_cargo(&["build"])?;
    }
    let rebuild = |round_count, command: &[&str]| {
        measure_interleaved(&programs, round_count, |program, round| {
            program.write_source(FUNCTION_COUNT, round)?;
            program.time_cargo(command)
        })
    };
    // A release build is long enough to time once.
    let (debug, release) =
        (rebuild(ROUND_COUNT, &["build"])?, rebuild(1, &["build", "--release"])?);

    let columns = ["debug s", "release s", "stripped release KiB"];
    let title = "A crate of 200 cached functions: rebuilding after an edit to one, and its size";
    let mut table = Table::new(title, &columns);
    for (index, program) in programs.iter().enumerate() {
        let binary = format!("target/release/program{}", std::env::consts::EXE_SUFFIX);
        let size = fs::metadata(program.directory.join(binary))?.len() / 1024;
        table.add_row(program.library, [debug[index], release[index], size as f64]);
    }
    let check_column =
        |table: Table, column| table.check_ratio(column, STAMPEDE_CACHED, CACHED, 1.5);
    Ok((0..columns.len()).fold(table, check_column))
}

fn measure_interleaved(
    programs: &[Program],
    round_count: usize,
    measure: impl Fn(&Program, usize) -> Result<f64>,
) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); programs.len()];
    for round in 0..round_count {
        for (program, samples) in programs.iter().zip(&mut samples) {
            samples.push(measure(program, round)?);
        }
    }
    Ok(samples.into_iter().map(compute_median).collect())
}

fn create_programs() -> Result<[Program; 2]> {
    let path = get_workspace_directory().join("runtime");
    Ok([
        Program::create(
            STAMPEDE_CACHED,
            &format!("{{ path = {path:?} }}"),
            r#"stampede_cached::stampede_cached(ttl = "60s", capacity = 1000)"#,
        )?,
        Program::create(
            CACHED,
            r#"{ version = "4.3", features = ["async"] }"#,
            r#"cached::macros::cached(ttl_secs = 60, max_size = 1000, sync_writes = "by_key")"#,
        )?,
    ])
}

fn get_workspace_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

impl Program {
    fn create(library: &'static str, source: &str, attribute: &'static str) -> Result<Self> {
        let directory = get_workspace_directory().join("target/programs").join(library);
        fs::create_dir_all(directory.join("src"))?;
        let manifest = format!(
            r#"[package]
name = "program"
edition = "2024"

[workspace]

[dependencies]
{library} = {source}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread", "time"] }}

[profile.release]
strip = true
"#
        );
        fs::write(directory.join("Cargo.toml"), manifest)?;
        // The lock file selects the versions that this workspace has already downloaded.
        fs::copy(get_workspace_directory().join("Cargo.lock"), directory.join("Cargo.lock"))?;
        Ok(Self { library, attribute, directory })
    }

    /// Ten functions share each value type. `revision` changes the body of the first function.
    fn write_source(&self, function_count: usize, revision: usize) -> Result<()> {
        let (mut items, mut calls) = (String::new(), String::new());
        for index in 0..function_count {
            let (value, offset) = (index / 10, if index == 0 { revision } else { index });
            if index % 10 == 0 {
                writeln!(items, "#[derive(Clone)] struct Value{value}(u64, String);")?;
            }
            writeln!(
                items,
                "#[{}] async fn get{index}(id: u64) -> Result<Value{value}, std::io::Error> {{
                    tokio::task::yield_now().await;
                    Ok(Value{value}(id + {offset}, id.to_string()))
                }}",
                self.attribute
            )?;
            writeln!(calls, "std::hint::black_box(get{index}(1).await.is_ok());")?;
        }
        let source = format!("{items} #[tokio::main] async fn main() {{ {calls} }}");
        Ok(fs::write(self.directory.join("src/main.rs"), source)?)
    }

    fn time_cargo(&self, arguments: &[&str]) -> Result<f64> {
        let start = Instant::now();
        self.run_cargo(arguments)?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn run_cargo(&self, arguments: &[&str]) -> Result<String> {
        let output = Command::new("cargo")
            .args(arguments)
            .env("CARGO_TARGET_DIR", "target")
            .current_dir(&self.directory)
            .output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "cargo failed:\n{errors}");
        Ok(String::from_utf8(output.stdout)?)
    }
}
