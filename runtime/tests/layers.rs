//! Checks that each top-level module of the runtime imports only from lower layers.

use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first, as in the table of `docs/architecture.md`.
const LAYERS: [&[&str]; 11] = [
    &["support"],
    &["time"],
    &["types", "stats"],
    &["policy", "invalidation", "limiter"],
    &["store", "singleflight", "context", "remote"],
    &["engine"],
    &["registry"],
    &["redis", "metrics"],
    &["api"],
    &["macro_support"],
    &["standalone"],
];

fn find_layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|modules| modules.contains(&module))
}

fn list_source_files(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return path
            .extension()
            .filter(|extension| *extension == "rs")
            .map(|_| path.to_owned())
            .into_iter()
            .collect();
    }
    fs::read_dir(path)
        .unwrap()
        .flat_map(|entry| list_source_files(&entry.unwrap().path()))
        .collect()
}

/// The first segment of each `crate::` path in `source` that does not name `module` or a lower layer.
/// A re-export of the crate root, and a braced list, hide their layer and are also reported.
fn find_violations(module: &str, source: &str) -> Vec<String> {
    let layer =
        find_layer(module).unwrap_or_else(|| panic!("add the module `{module}` to `LAYERS`"));
    let code_lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code_lines.flat_map(|line| line.split("crate::").skip(1));
    let targets =
        paths.filter_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next());
    let is_allowed =
        |target: &str| target == module || find_layer(target).is_some_and(|other| other < layer);
    targets.filter(|target| !is_allowed(target)).map(str::to_owned).collect()
}

#[test]
fn imports_point_to_lower_layers() {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut violations = Vec::new();
    for file in list_source_files(&source_directory) {
        let relative_path = file.strip_prefix(&source_directory).unwrap();
        let module = relative_path.iter().next().unwrap().to_str().unwrap();
        if module != "lib.rs" {
            let targets = find_violations(module, &fs::read_to_string(&file).unwrap());
            violations.extend(
                targets
                    .iter()
                    .map(|target| format!("{} imports crate::{target}", relative_path.display())),
            );
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn upward_sideways_and_root_imports_are_reported() {
    let source = "use crate::time::Timestamp;\nuse crate::engine::Engine;\nuse crate::store::Store;\n\
                  /// [`crate::api`]\nlet cache = crate::Cache::new();";
    assert_eq!(find_violations("singleflight", source), ["engine", "store", "Cache"]);
}
