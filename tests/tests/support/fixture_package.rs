//! Generates a Cargo package outside the workspace, for programs that the workspace cannot contain.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Creates a package with one binary for each of `sources`, named after the file, and returns the
/// command `cargo <subcommand>` for it. The package uses the workspace's lock file and target directory.
pub(crate) fn create_cargo_command(name: &str, sources: &[PathBuf], subcommand: &str) -> Command {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let temporary_directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut manifest = format!(
        r#"
        [package]
        name = "{name}"
        edition = "2024"

        [workspace]

        [dependencies]
        anyhow = "1"
        stampede-cached = {{ path = {runtime:?} }}
        tokio = {{ version = "1", features = ["macros", "rt", "time"] }}

        [profile.dev]
        debug = false
        "#,
        runtime = workspace.join("runtime"),
    );
    for source in sources {
        let (binary, path) = (source.file_stem().unwrap(), source.canonicalize().unwrap());
        writeln!(manifest, "[[bin]]\nname = {binary:?}\npath = {path:?}").unwrap();
    }
    let directory = temporary_directory.join(name);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("Cargo.toml"), manifest).unwrap();
    fs::copy(workspace.join("Cargo.lock"), directory.join("Cargo.lock")).unwrap();

    let mut command = Command::new(env!("CARGO"));
    command.current_dir(directory).args([subcommand, "--offline", "--target-dir"]);
    command.arg(temporary_directory.parent().unwrap());
    command
}
