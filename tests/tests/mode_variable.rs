//! `STAMPEDE_CACHED_MODE`. The library reads it once, so each case runs in a child process.

use std::process::Command;

use stampede_cached::{Mode, isolate, set_default_mode, stampede_cached};
use stampede_cached_tests::{MockOrigin, millis, spawn_callers};

#[stampede_cached(ttl = "1h", skip(db))]
async fn get(db: MockOrigin, _id: u64) -> u64 {
    db.read().await.unwrap()
}

/// Returns the number of loads that two rounds of three concurrent calls cause.
async fn count_loads(id: u64) -> usize {
    let db = MockOrigin::new(millis(10));
    for _ in 0..2 {
        spawn_callers(3, |_| get(db.clone(), id)).join_all().await;
    }
    db.get_call_count()
}

#[tokio::test(start_paused = true)]
#[ignore = "the child process of `variable_sets_initial_default_mode_outside_isolation`"]
async fn print_load_counts() {
    let initial = count_loads(0).await;
    let guard = isolate();
    let isolated = count_loads(1).await;
    drop(guard);
    set_default_mode(Mode::Enabled);
    let overridden = count_loads(2).await;
    println!("initial = {initial}, isolated = {isolated}, overridden = {overridden}");
}

#[test]
fn variable_sets_initial_default_mode_outside_isolation() {
    let cases = [
        ("enabled", 1),
        ("coalesce-only", 2),
        ("Coalesce-Only", 2),
        ("disabled", 6),
        ("DISABLED", 6),
        ("", 1),
    ];
    for (value, expected_load_count) in cases {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["print_load_counts", "--exact", "--ignored", "--nocapture"])
            .env("STAMPEDE_CACHED_MODE", value)
            .output()
            .unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let expected = format!("initial = {expected_load_count}, isolated = 1, overridden = 1");
        assert!(stdout.contains(&expected), "STAMPEDE_CACHED_MODE = {value:?}: {stdout}");
    }
}
