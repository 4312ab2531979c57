//! Times the Redis tier on loopback, against a server that it starts; `docs/redis.md` has the results.

mod remote_hits;

use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use stampede_cached::redis::{Config, LinkState, install, link_state};
use stampede_cached::{Cache, stampede_cached};
use stampede_cached_redis_tests::{Process, Server, TEST_TIMEOUT, wait_until};
use tokio::runtime::{Builder, Runtime};

fn main() -> Result<()> {
    ensure!(!cfg!(debug_assertions), "timings need --release");
    if let Some(url) = std::env::args().nth(1) {
        return run_peer(&connect_to_redis(&url)?);
    }
    let server = Arc::new(Server::start());
    let runtime = connect_to_redis(&server.get_url())?;
    println!("| operation | median | p99 |\n|---|---|---|");
    runtime.block_on(runtime.spawn(measure_hits()))?;
    for peer_count in [1, 19] {
        measure_messages(&runtime, &server.get_url(), peer_count)?;
    }
    runtime.block_on(runtime.spawn(remote_hits::measure_remote_hits(server.clone())))??;
    runtime.block_on(measure_burst())
}

fn connect_to_redis(url: &str) -> Result<Runtime> {
    let runtime = Builder::new_multi_thread().enable_all().build()?;
    let config = Config::new(url, "bench").deadline(Duration::from_secs(1));
    runtime.block_on(async { install(config) })?;
    wait_until("Redis is up", || link_state() == LinkState::Up);
    Ok(runtime)
}

fn print_row(operation: &str, mut samples: Vec<Duration>) {
    samples.sort();
    let (median, p99) = (samples[samples.len() / 2], samples[samples.len() * 99 / 100]);
    println!("| {operation} | {median:.1?} | {p99:.1?} |");
}

static LOCAL: Cache<u64, u64> = Cache::new();
static DISTRIBUTED: Cache<u64, u64> = Cache::distributed("numbers");

#[stampede_cached(ttl = "1h", cache = LOCAL)]
async fn get_local(key: u64) -> u64 {
    key
}

#[stampede_cached(ttl = "1h", cache = DISTRIBUTED)]
async fn get_distributed(key: u64) -> u64 {
    key
}

async fn measure_hits() {
    async fn time_thousand_calls(call: impl AsyncFn(u64) -> u64) -> Duration {
        let start = Instant::now();
        for _ in 0..1_000 {
            black_box(call(black_box(7)).await);
        }
        start.elapsed()
    }
    let (mut local_samples, mut distributed_samples) = (Vec::new(), Vec::new());
    for _ in 0..10_000 {
        local_samples.push(time_thousand_calls(get_local).await);
        distributed_samples.push(time_thousand_calls(get_distributed).await);
    }
    print_row("1,000 memory hits, local cache", local_samples);
    print_row("1,000 memory hits, distributed cache", distributed_samples);
}

async fn measure_burst() -> Result<()> {
    let start = Instant::now();
    for delivery in Vec::from_fn(1_000_000, |key| DISTRIBUTED.invalidate(&(key as u64))) {
        delivery.await?;
    }
    println!("\n1,000,000 invalidations were confirmed in {:.1?}", start.elapsed());
    Ok(())
}

/// The time at which a load finished. A peer also prints the time at which its copy is freed.
#[derive(PartialEq, Serialize, Deserialize)]
struct LoadEndTime(u64);

static IS_PEER: AtomicBool = AtomicBool::new(false);
static LOAD_END_TIMES: Cache<u64, Arc<LoadEndTime>> = Cache::distributed("load_end_times");

impl Drop for LoadEndTime {
    fn drop(&mut self) {
        if IS_PEER.load(Relaxed) {
            println!("{}", get_wall_nanos());
        }
    }
}

/// Reads the wall clock, the only clock that is comparable between processes.
fn get_wall_nanos() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_nanos() as u64
}

#[stampede_cached(ttl = "1h", skip(peers), cache = LOAD_END_TIMES)]
async fn get_load_end_time(key: u64, peers: Arc<Vec<Process>>) -> Arc<LoadEndTime> {
    peers.iter().for_each(|peer| peer.send_line(&key.to_string()));
    // Long enough for every peer to start waiting for the lease.
    tokio::time::sleep(Duration::from_millis(20)).await;
    Arc::new(LoadEndTime(get_wall_nanos()))
}

fn run_peer(runtime: &Runtime) -> Result<()> {
    IS_PEER.store(true, Relaxed);
    println!("0");
    for key in std::io::stdin().lines() {
        let key = key?.parse()?;
        runtime.spawn(async move {
            drop(get_load_end_time(key, Arc::default()).await);
            println!("{}", get_wall_nanos());
        });
    }
    Ok(())
}

fn measure_messages(runtime: &Runtime, url: &str, peer_count: u64) -> Result<()> {
    let (sender, lines) = mpsc::channel();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(url);
    let start_peer = |_| {
        let sender = sender.clone();
        Process::start(&mut command, move |line| drop(sender.send(line)))
    };
    let peers = Arc::new(Vec::from_iter((0..peer_count).map(start_peer)));
    let collect_delays = |start: u64| -> Result<Vec<Duration>> {
        let receive_delay = |_| {
            let time: u64 = lines.recv_timeout(TEST_TIMEOUT)?.parse()?;
            Ok(Duration::from_nanos(time.saturating_sub(start)))
        };
        (0..peer_count).map(receive_delay).collect()
    };
    collect_delays(0)?;

    let (mut waiter_delays, mut invalidation_delays) = (Vec::new(), Vec::new());
    for key in (0..500).map(|index| peer_count * 1_000 + index) {
        let loaded_at = runtime.block_on(get_load_end_time(key, peers.clone())).0;
        waiter_delays.extend(collect_delays(loaded_at)?);
        let invalidated_at = get_wall_nanos();
        LOAD_END_TIMES.invalidate(&key);
        invalidation_delays.extend(collect_delays(invalidated_at)?);
    }
    print_row(
        &format!("from a load's end to a lease waiter's return, {peer_count} waiting"),
        waiter_delays,
    );
    print_row(
        &format!("from `invalidate` to a peer's copy being freed, {peer_count} listening"),
        invalidation_delays,
    );
    Ok(())
}
