//! Generates one module per page, so that a new page cannot be left untested.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut pages = vec![root.join("README.md")];
    for file in fs::read_dir(root.join("docs"))? {
        pages.push(file?.path());
    }
    let mut modules = String::new();
    for page in
        pages.iter().filter(|page| page.extension().is_some_and(|extension| extension == "md"))
    {
        let name = page.file_stem().unwrap().to_string_lossy().to_lowercase().replace('-', "_");
        if name == "redis" {
            modules += "#[cfg(feature = \"redis\")]\n";
        }
        modules += &format!("#[doc = include_str!({page:?})]\nmod {name} {{}}\n");
    }
    println!("cargo::rerun-if-changed=../../docs");
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join("pages.rs"), modules)
}
