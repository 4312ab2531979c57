//! Each invalid program in `ui/` produces exactly one error, on the user's code, that gives the fix.
//!
//! The macro writes the errors of `ui/*.rs`, so each is compared with a `.stderr` snapshot. After
//! changing a message, run this test with `TRYBUILD=overwrite` and review the difference.
//!
//! The compiler writes the errors of `ui/rustc/*.rs`, and its wording changes between releases. So these
//! files have annotations in place of snapshots:
//! - `//~ error E0277` ends the line on which the error is reported. Some errors have no code.
//! - `//~ contains TEXT`, at the end of the file, gives text from this library that the error includes.

#[path = "support/fixture_package.rs"]
mod fixture_package;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

#[test]
fn macro_errors_match_snapshots() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("ui/*.rs");
    drop(cases);

    for path in list_files("ui", "stderr") {
        let snapshot = fs::read_to_string(&path).unwrap();
        let diagnostics = snapshot
            .lines()
            .filter(|line| line.starts_with("error") || line.starts_with("warning"));
        assert_eq!(diagnostics.count(), 1, "{}", path.display());
    }
}

#[test]
fn compiler_errors_match_annotations() {
    let sources = list_files("ui/rustc", "rs");
    let output = fixture_package::create_cargo_command("compiler-errors", &sources, "check")
        .args(["--bins", "--keep-going", "--message-format=json"])
        .output()
        .unwrap();
    let records: Vec<Value> = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .filter(is_relevant_diagnostic)
        .collect();
    assert!(!records.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));

    let mut failures = Vec::new();
    for source in &sources {
        let binary = source.file_stem().unwrap().to_str().unwrap();
        let diagnostics: Vec<_> = records
            .iter()
            .filter(|record| record["target"]["name"] == binary)
            .map(|record| &record["message"])
            .collect();
        if let Err(mismatch) = check_annotations(source, &diagnostics) {
            let rendered: String = diagnostics.into_iter().map(get_rendered_text).collect();
            failures.push(format!("{}: {mismatch}\n{rendered}", source.display()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Excludes summaries, which have no span, and warnings about the functions that no `main` calls.
fn is_relevant_diagnostic(record: &Value) -> bool {
    let diagnostic = &record["message"];
    diagnostic["spans"].get(0).is_some() && diagnostic["code"]["code"] != "dead_code"
}

fn check_annotations(source: &Path, diagnostics: &[&Value]) -> Result<(), String> {
    let [diagnostic] = diagnostics else {
        return Err(format!("expected 1 diagnostic, found {}", diagnostics.len()));
    };
    let text = fs::read_to_string(source).unwrap();
    let (line_number, code) = (1..)
        .zip(text.lines())
        .find_map(|(number, line)| Some((number, line.split_once("//~ error")?.1.trim())))
        .ok_or("no `//~ error` annotation")?;
    let is_on_expected_line = diagnostic["spans"].as_array().unwrap().iter().any(|span| {
        span["is_primary"] == true
            && span["line_start"] == line_number
            && Path::new(span["file_name"].as_str().unwrap()).ends_with(source)
    });
    let has_expected_code = code.is_empty() || diagnostic["code"]["code"] == code;
    if diagnostic["level"] != "error" || !is_on_expected_line || !has_expected_code {
        return Err(format!("expected error {code} on line {line_number}"));
    }
    let mut expected_texts = text.lines().filter_map(|line| line.strip_prefix("//~ contains "));
    match expected_texts.find(|expected| !get_rendered_text(diagnostic).contains(expected)) {
        Some(missing) => Err(format!("expected the text {missing:?}")),
        None => Ok(()),
    }
}

fn get_rendered_text(diagnostic: &Value) -> &str {
    diagnostic["rendered"].as_str().unwrap()
}

fn list_files(directory: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|actual| actual == extension)).collect()
}
