//! Sequences of keys: generated patterns, and traces from files.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp, Zipf};

const CAPACITY: usize = 2_000;
const ACCESS_COUNT: u64 = 400_000;

/// Keys from this value upwards do not collide with the Zipf keys.
const NON_ZIPF_KEY_OFFSET: u64 = 1 << 40;

pub(super) struct Workload {
    pub(super) name: String,
    pub(super) capacity: usize,
    pub(super) keys: Vec<u64>,
}

pub(super) fn generate_workloads() -> Vec<Workload> {
    let zipf = |rng: &mut StdRng| rng.sample(Zipf::new(50_000.0, 0.9).unwrap()) as u64;
    // Every fifth call reads a new key. The others read a recent key, regardless of its frequency.
    let recent = |rng: &mut StdRng, index: u64, mean_age: f64| {
        let age = rng.sample(Exp::new(1.0 / mean_age).unwrap()) as u64;
        NON_ZIPF_KEY_OFFSET + index / 5 - if index.is_multiple_of(5) { 0 } else { age }
    };
    vec![
        generate_workload("Zipf", |rng, _| zipf(rng)),
        generate_workload("loop of 1.25 capacities", |_, index| index % 2_500),
        generate_workload("loop of 4 capacities", |_, index| index % 8_000),
        generate_workload("Zipf and a loop", |rng, index| match index % 2 {
            0 => zipf(rng),
            _ => NON_ZIPF_KEY_OFFSET + index / 2 % 3_000,
        }),
        generate_workload("Zipf and scans", |rng, index| match index % 20_000 {
            ..15_000 => zipf(rng),
            _ => NON_ZIPF_KEY_OFFSET + index,
        }),
        generate_workload("recency, short", |rng, index| recent(rng, index, 300.0)),
        generate_workload("recency, long", |rng, index| recent(rng, index, 1_000.0)),
        generate_workload("shifting popularity", |rng, index| zipf(rng) + index / 40_000 * 50_000),
        generate_workload("shifting working set", |rng, index| {
            rng.random_range(0..1_500) + index / 40_000 * 1_500
        }),
        generate_workload("short-lived loops that fit", |_, index| {
            index % 1_500 + index / 15_000 * 1_500
        }),
        generate_workload("short-lived loops that do not", |_, index| {
            index % 3_000 + index / 60_000 * 3_000
        }),
        generate_workload("recency, then a loop of 1.15", |rng, index| match index {
            ..100_000 => recent(rng, index, 1_000.0),
            _ => index % 2_300,
        }),
        generate_workload("alternating Zipf and recency", |rng, index| match index / 100_000 % 2 {
            0 => zipf(rng),
            _ => recent(rng, index, 500.0),
        }),
    ]
}

fn generate_workload(name: &str, key: impl Fn(&mut StdRng, u64) -> u64) -> Workload {
    let mut rng = StdRng::seed_from_u64(1);
    Workload {
        name: name.to_owned(),
        capacity: CAPACITY,
        keys: (0..ACCESS_COUNT).map(|index| key(&mut rng, index)).collect(),
    }
}

/// Loads each trace in `directory`, with capacities of 5% and 20% of its distinct keys.
pub(super) fn load_traces(directory: &Path) -> Result<Vec<Workload>> {
    let context = |path: &Path| format!("reading {}", path.display());
    let mut workloads = Vec::new();
    for file in std::fs::read_dir(directory).with_context(|| context(directory))? {
        let (path, name) = file.map(|file| (file.path(), file.file_name()))?;
        let Some(name) = name.to_str().and_then(|name| name.strip_suffix(".txt.gz")) else {
            continue;
        };
        let keys = read_trace(&path).with_context(|| context(&path))?;
        let distinct_key_count = keys.iter().collect::<HashSet<_>>().len();
        workloads.extend([20, 5].map(|divisor| Workload {
            name: name.to_owned(),
            capacity: (distinct_key_count / divisor).max(1),
            keys: keys.clone(),
        }));
    }
    ensure!(!workloads.is_empty(), "no *.txt.gz in {}", directory.display());
    workloads.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(workloads)
}

fn read_trace(path: &Path) -> Result<Vec<u64>> {
    let lines = BufReader::new(GzDecoder::new(File::open(path)?)).lines();
    lines.map(|line| Ok(line?.parse()?)).collect()
}
