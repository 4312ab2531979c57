//! Randomised simulations on a paused clock: `simulation` checks one cache's invariants,
//! `call_graph` checks nested caches, and `liveness` checks that refreshes complete.
//!
//! `STAMPEDE_SIMULATIONS` sets the number of simulations and `STAMPEDE_SEED` the first seed. A seed
//! fixes the options and the operations, but not the library's own randomness (jitter, XFetch,
//! backoff).

mod batches;
mod call_graph;
mod history;
mod invariants;
mod liveness;
mod result_checks;
mod simulation;
mod system;

use std::panic::catch_unwind;

const DEFAULT_SIMULATION_COUNT: u64 = 400;

fn read_env_number(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}; expected an unsigned integer")),
    )
}

/// Runs one simulation per seed, for one in `cost` of the configured number of seeds.
fn run_seeds(run_simulation: fn(u64), cost: u64) {
    let first_seed = read_env_number("STAMPEDE_SEED").unwrap_or(0);
    let count = read_env_number("STAMPEDE_SIMULATIONS").unwrap_or(DEFAULT_SIMULATION_COUNT);
    for seed in (first_seed..).take(count.div_ceil(cost) as usize) {
        assert!(
            catch_unwind(|| run_simulation(seed)).is_ok(),
            "reproduce with STAMPEDE_SEED={seed} STAMPEDE_SIMULATIONS=1"
        );
    }
}

#[test]
fn random_operations_preserve_invariants() {
    run_seeds(simulation::run_simulation, 1);
}

#[test]
fn random_call_graphs_never_return_invalidated_data() {
    run_seeds(call_graph::run_simulation, 1);
}

#[test]
fn read_keys_are_refreshed_within_bound() {
    run_seeds(liveness::run_simulation, 10);
}

#[test]
fn batch_calls_mixed_with_single_calls_preserve_invariants() {
    run_seeds(batches::run_simulation, 1);
}
