//! Twenty processes share one Redis, while a process and then Redis itself are killed.
//!
//! ```text
//! cargo run --release --example fleet --features redis [-- redis://host:port]
//! ```
//!
//! With no URL it starts `redis-server`, which must be in `PATH`.

use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use stampede_cached::redis::{self, Config, LinkState};
use stampede_cached::{Cache, stampede_cached};
use stampede_cached_redis_tests::{Process, Server, TEST_TIMEOUT, wait_until};
use tokio::task::JoinSet;
use tokio::time::sleep;

const PROCESS_COUNT: usize = 20;
const CALLER_COUNT: usize = 50;

static PAGES: Cache<String, String> = Cache::distributed("pages");

/// Early refresh is off, so that origin calls can be counted against the TTL.
#[stampede_cached(ttl = "3s", beta = 0.0, swr = "10s", cache = PAGES)]
async fn get_page(path: &str) -> Result<String> {
    println!("load");
    sleep(Duration::from_millis(300)).await;
    Ok(format!("<h1>{path}</h1>"))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => {
            let server = Server::start();
            run_scenarios(&server.get_url(), Some(server))
        }
        [url] if url.contains("://") => run_scenarios(url, None),
        [role, url, namespace] if role == "--worker" => run_worker(Config::new(url, namespace)),
        _ => anyhow::bail!("expected one URL such as redis://127.0.0.1, or none to start a server"),
    }
}

/// Runs a worker process. For each input line `<path> <seconds>`, its callers read `path` for
/// `seconds`. For the line `connect`, it waits until it is connected to Redis.
fn run_worker(config: Config) -> Result<()> {
    redis::install(config)?;
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).enable_time().build()?;
    let count_waits = || PAGES.stats().misses + PAGES.stats().coalesced;
    for line in std::io::stdin().lines() {
        let line = line?;
        let Some((path, seconds)) = line.split_once(' ') else {
            wait_until("Redis is up", || redis::link_state() == LinkState::Up);
            println!("done 0 0 0");
            continue;
        };
        let deadline = Instant::now() + Duration::from_secs(seconds.parse()?);
        let waits_before = count_waits();
        let callers = runtime.block_on(async {
            let callers = (0..CALLER_COUNT).map(|_| read_until(path.to_owned(), deadline));
            JoinSet::from_iter(callers).join_all().await
        });
        let calls: u64 = callers.iter().map(|(calls, _)| calls).sum();
        let errors: u64 = callers.iter().map(|(_, errors)| errors).sum();
        println!("done {calls} {} {errors}", count_waits() - waits_before);
    }
    Ok(())
}

/// Reads at least once, and counts the calls and the errors.
async fn read_until(path: String, deadline: Instant) -> (u64, u64) {
    let (mut calls, mut errors) = (0, 0);
    loop {
        calls += 1;
        errors += u64::from(get_page(&path).await.is_err());
        if Instant::now() >= deadline {
            return (calls, errors);
        }
        sleep(Duration::from_millis(50)).await;
    }
}

#[derive(Default)]
struct CallCounts {
    loads: u64,
    calls: u64,
    waits: u64,
    errors: u64,
}

impl CallCounts {
    fn print_row(&self, scenario: &str) {
        let (calls, loads, waits, errors) = (self.calls, self.loads, self.waits, self.errors);
        println!("{scenario:<46}{calls:>9}{loads:>14}{waits:>8}{errors:>8}");
    }
}

struct WorkerPool {
    workers: Vec<Process>,
    lines: Receiver<String>,
}

impl WorkerPool {
    fn start(url: &str) -> Result<Self> {
        let (sender, lines) = mpsc::channel();
        let mut command = Command::new(std::env::current_exe()?);
        let namespace = format!("fleet-example-{}", std::process::id());
        command.args(["--worker", url, &namespace]);
        let workers = (0..PROCESS_COUNT).map(|_| {
            let sender = sender.clone();
            Process::start(&mut command, move |line| drop(sender.send(line)))
        });
        let workers = workers.collect();
        Ok(Self { workers, lines })
    }

    fn broadcast_command(&self, command: &str) {
        self.workers.iter().for_each(|worker| worker.send_line(command));
    }

    fn receive_line(&self) -> Result<String> {
        let line = self.lines.recv_timeout(TEST_TIMEOUT);
        line.context("timed out waiting for the workers; is Redis reachable?")
    }

    /// Waits until every worker has finished its command, and sums their counts.
    fn collect_counts(&self) -> Result<CallCounts> {
        let (mut counts, mut finished_count) = (CallCounts::default(), 0);
        while finished_count < self.workers.len() {
            match self.receive_line()?.split(' ').collect::<Vec<_>>()[..] {
                ["done", calls, waits, errors] => {
                    finished_count += 1;
                    counts.calls += calls.parse::<u64>()?;
                    counts.waits += waits.parse::<u64>()?;
                    counts.errors += errors.parse::<u64>()?;
                }
                _ => counts.loads += 1,
            }
        }
        Ok(counts)
    }

    fn run_command(&self, command: &str) -> Result<CallCounts> {
        self.broadcast_command(command);
        self.collect_counts()
    }

    /// Waits for any running refresh, so that it is not counted in the next scenario.
    fn wait_until_idle(&self) {
        while self.lines.recv_timeout(Duration::from_millis(500)).is_ok() {}
    }
}

fn run_scenarios(url: &str, server: Option<Server>) -> Result<()> {
    let mut pool = WorkerPool::start(url)?;
    pool.run_command("connect")?;
    println!(
        "{PROCESS_COUNT} processes of {CALLER_COUNT} callers; a load takes 300 ms and the TTL is 3 s.\n"
    );
    println!("{:46}    calls  origin calls  waited  errors", "");

    pool.run_command("/home 0")?.print_row("A cold key");
    pool.run_command("/home 12")?.print_row("The same key, hot for 12 s");
    pool.wait_until_idle();

    let lease_holder = pool.workers.remove(0);
    lease_holder.send_line("/about 0");
    ensure!(pool.receive_line()? == "load", "the first worker did not start a load");
    pool.broadcast_command("/about 0");
    lease_holder.kill();
    let others = pool.collect_counts()?;
    others.print_row("The others, after the lease holder is killed");

    let Some(mut server) = server else {
        println!("\nRun it with no URL to see Redis killed too.");
        return Ok(());
    };
    pool.run_command("/news 0")?;
    pool.broadcast_command("/news 6");
    std::thread::sleep(Duration::from_secs(1));
    server.kill();
    let outage = pool.collect_counts()?;
    outage.print_row("A hot key for 6 s; Redis is killed after 1 s");
    pool.wait_until_idle();

    server.restart();
    let restart_time = Instant::now();
    pool.run_command("connect")?;
    let reconnect_duration = restart_time.elapsed();
    let recovered = pool.run_command("/contact 0")?;
    recovered.print_row("A cold key, after Redis restarts");
    println!("\nEvery process had reconnected {reconnect_duration:.1?} after Redis restarted.");
    Ok(())
}
