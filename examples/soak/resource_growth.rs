//! Checks that a node's memory and tasks stop growing, and that it leaks no load or permit.

use crate::event::{Event, ResourceSample};

/// The number of equal intervals in a run. The first is warmup; the last is compared with the second.
const INTERVAL_COUNT: usize = 5;

struct Gauge {
    name: &'static str,
    get_value: fn(&ResourceSample) -> u64,
    /// The growth allowed in addition to 10%. `None` if the gauge is printed but not checked.
    tolerance: Option<u64>,
}

const GAUGES: [Gauge; 4] = [
    Gauge { name: "resident KiB", get_value: |sample| sample.resident_kib, tolerance: Some(2_048) },
    Gauge { name: "tasks", get_value: |sample| sample.task_count, tolerance: Some(100) },
    Gauge { name: "loads running", get_value: |sample| sample.loads_running, tolerance: Some(30) },
    Gauge { name: "entries", get_value: |sample| sample.entries, tolerance: None },
];

/// Prints the gauges, and returns the violations.
pub(crate) fn check_growth(events: &[Event]) -> Vec<String> {
    let mut violations = Vec::new();
    let mut samples = Vec::new();
    for event in events {
        match event {
            Event::Sample(sample) => samples.push(*sample),
            Event::End { leaked_count, statistics } => {
                println!("{statistics}");
                if *leaked_count > 0 {
                    violations
                        .push(format!("{leaked_count} loads and permits outlived their runtimes"));
                }
            }
            _ => {}
        }
    }
    if samples.len() < INTERVAL_COUNT {
        return vec!["too few samples to measure growth; increase `--time`".to_owned()];
    }

    println!("median (and peak) in each fifth of the run");
    for Gauge { name, get_value, tolerance } in GAUGES {
        let intervals = samples
            .chunks_exact(samples.len() / INTERVAL_COUNT)
            .take(INTERVAL_COUNT)
            .map(|interval| {
                let mut values: Vec<u64> = interval.iter().map(get_value).collect();
                values.sort_unstable();
                (values[values.len() / 2], values[values.len() - 1])
            });
        let intervals: Vec<_> = intervals.collect();
        let cells =
            intervals.iter().map(|(median, peak)| format!("{:>17}", format!("{median} ({peak})")));
        println!("{name:<14}{}", cells.collect::<String>());
        let (baseline, final_median) = (intervals[1].0, intervals[INTERVAL_COUNT - 1].0);
        if tolerance.is_some_and(|tolerance| final_median > baseline + baseline / 10 + tolerance) {
            violations.push(format!("{name} grew from {baseline} to {final_median}"));
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_violation_only_after_warmup() {
        let count_violations = |resident_kib: fn(u64) -> u64| {
            let sample = |index| ResourceSample {
                resident_kib: resident_kib(index),
                task_count: 50,
                entries: 0,
                loads_running: 0,
            };
            check_growth(&(0..100).map(sample).map(Event::Sample).collect::<Vec<_>>()).len()
        };
        assert_eq!(count_violations(|index| 1_000 * index.min(20)), 0);
        assert_eq!(count_violations(|index| 20_000 + 100 * index), 1);
    }
}
