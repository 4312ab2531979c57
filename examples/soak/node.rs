//! The process under test: callers on one long-lived runtime, and on two that restart repeatedly.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Mutex;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use rand::{random_bool, random_range};
use stampede_cached::{all_stats, expire_tag, invalidate_tag};
use tokio::runtime::{Builder, Handle};
use tokio::time::{sleep, timeout};

use crate::event::{
    Event, Function, Key, Outcome, ResourceSample, WriteKind, WriteOperation, WriteTarget,
    get_wall_time,
};
use crate::service::{self, ORIGIN, Row};

const CALLERS_PER_RUNTIME: usize = 16;

/// Ten times the default capacity.
const KEY_COUNT: u32 = 100_000;
const HOT_KEY_COUNT: u32 = 50;
const REFRESH_AHEAD_KEY_COUNT: u32 = 500;

const CALLER_TIMEOUT: Duration = Duration::from_secs(20);

static RUNTIMES: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

pub(crate) fn run_node(time: Duration, call_interval: Duration) {
    let end = Instant::now() + time;
    let get_remaining_time = || end.checked_duration_since(Instant::now());
    thread::scope(|threads| {
        threads.spawn(|| run_callers(Builder::new_multi_thread(), time, call_interval));
        for builder in [Builder::new_current_thread, Builder::new_multi_thread] {
            threads.spawn(move || {
                while let Some(remaining_time) = get_remaining_time() {
                    let lifetime = Duration::from_millis(random_range(1_000..8_000));
                    run_callers(builder(), lifetime.min(remaining_time), call_interval);
                }
            });
        }
        while get_remaining_time().is_some() {
            Event::Sample(sample_resources()).write_line();
            thread::sleep(Duration::from_millis(250));
        }
    });
    let origin = ORIGIN.stats();
    let leaked_count =
        sample_resources().loads_running + (origin.permits_in_use + origin.queued) as u64;
    Event::End { leaked_count, statistics: all_stats().to_string() }.write_line();
}

/// Runs callers on a new runtime for `lifetime`, then drops it with its calls, loads and timers in flight.
fn run_callers(mut builder: Builder, lifetime: Duration, call_interval: Duration) {
    let runtime = builder.worker_threads(2).enable_all().build().expect("a runtime starts");
    RUNTIMES.lock().unwrap().push(runtime.handle().clone());
    for _ in 0..CALLERS_PER_RUNTIME {
        runtime.spawn(run_caller(call_interval));
    }
    runtime.block_on(async { sleep(lifetime).await });
    RUNTIMES.lock().unwrap().retain(|other| other.id() != runtime.handle().id());
    Event::RuntimeShutdown.write_line();
}

fn sample_resources() -> ResourceSample {
    let caches = all_stats().caches;
    let runtimes = RUNTIMES.lock().unwrap();
    ResourceSample {
        resident_kib: memory_stats::memory_stats()
            .map_or(0, |usage| usage.physical_mem as u64 / 1_024),
        task_count: runtimes.iter().map(|runtime| runtime.metrics().num_alive_tasks() as u64).sum(),
        entries: caches.iter().map(|cache| cache.entries).sum(),
        loads_running: caches.iter().map(|cache| cache.loads_running).sum(),
    }
}

async fn run_caller(call_interval: Duration) {
    loop {
        for _ in 0..4 {
            let key = choose_random_key();
            if random_bool(0.02) {
                Event::Write(apply_random_write(service::get_source_key(key))).write_line();
            }
            let started_at = get_wall_time();
            Event::Read { key, started_at, outcome: read_key(key).await }.write_line();
        }
        sleep(call_interval.mul_f64(random_range(0.0..2.0))).await;
    }
}

fn choose_random_key() -> Key {
    let (function, key_count) = match random_range(0..12) {
        0..5 => (Function::Spawned, KEY_COUNT),
        5..9 => (Function::Inline, KEY_COUNT),
        9..11 => (Function::Nested, KEY_COUNT),
        _ => (Function::RefreshAhead, REFRESH_AHEAD_KEY_COUNT),
    };
    Key(function, random_range(0..if random_bool(0.6) { HOT_KEY_COUNT } else { key_count }))
}

async fn read_key(key: Key) -> Outcome {
    let (call_timeout, timeout_outcome) = match random_bool(0.05) {
        true => (Duration::from_millis(1), Outcome::Cancelled),
        false => (CALLER_TIMEOUT, Outcome::TimedOut),
    };
    let mut call = pin!(service::call_function(key));
    let call = poll_fn(|cx| match catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(cx))) {
        Ok(poll) => poll.map(|result| match result {
            Ok(row) => row.map_or(Outcome::NotFound, |row| Outcome::Value(row.value_id)),
            Err(_) => Outcome::Failed,
        }),
        Err(_) => Poll::Ready(Outcome::Panicked),
    });
    timeout(call_timeout, call).await.unwrap_or(timeout_outcome)
}

fn apply_random_write(key @ Key(function, id): Key) -> WriteOperation {
    let (cache, tag, started_at) =
        (service::get_cache(function), service::get_tag(id), get_wall_time());
    // Only tags reach the local caches of other nodes.
    let operations = if function == Function::Local { 2..600 } else { 0..5_000 };
    let (kind, target, _delivery) = match random_range(operations) {
        0 => (WriteKind::Invalidate, WriteTarget::All(function), cache.invalidate_all()),
        1 => (WriteKind::Expire, WriteTarget::All(function), cache.expire_all()),
        2..400 => (WriteKind::Invalidate, WriteTarget::Tag(tag), invalidate_tag(tag.to_string())),
        400..600 => (WriteKind::Expire, WriteTarget::Tag(tag), expire_tag(tag.to_string())),
        600..1_200 => (WriteKind::Expire, WriteTarget::Key(key), cache.expire(&id)),
        1_200..1_800 if service::is_existing_key(key) => {
            (WriteKind::Insert, WriteTarget::Key(key), cache.insert(id, Row::new(key, started_at)))
        }
        _ => (WriteKind::Invalidate, WriteTarget::Key(key), cache.invalidate(&id)),
    };
    WriteOperation { kind, target, started_at, returned_at: get_wall_time() }
}
