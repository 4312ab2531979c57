//! Times memory misses that Redis answers, against a bare `GET` and against other libraries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use amalgam::provider::{MessagePackSerializer, RedisDistributedCache};
use anyhow::{Context, Result, ensure};
use cached::{AsyncRedisCache, ConcurrentCachedAsync};
use redis::aio::MultiplexedConnection;
use serde::{Deserialize, Serialize};
use stampede_cached::{Cache, stampede_cached};
use stampede_cached_redis_tests::Server;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

const KEY_COUNT: u64 = 4_096;
const ROUND_COUNT: usize = 15;
const CALLER_COUNTS: [u64; 2] = [1, 64];
const TTL: Duration = Duration::from_hours(1);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct User {
    id: u64,
    name: String,
    biography: String,
}

impl User {
    fn new(id: u64) -> Self {
        Self { id, name: format!("user-{id}"), biography: "b".repeat(200) }
    }
}

static USERS: Cache<u64, User> = Cache::distributed("users");

/// The capacity is one entry, so every call in `read_all_keys` misses memory.
#[stampede_cached(ttl = TTL, capacity = 1, cache = USERS)]
async fn get_user(id: u64) -> User {
    User::new(id)
}

#[derive(Clone)]
enum Reader {
    BareGet(MultiplexedConnection),
    StampedeCached,
    Cached(Arc<AsyncRedisCache<u64, User>>),
    Amalgam(Arc<amalgam::Cache<User>>),
}

impl Reader {
    async fn read_user(&mut self, id: u64) -> Result<User> {
        match self {
            Self::BareGet(connection) => {
                let bytes: Vec<u8> =
                    redis::Cmd::get(format!("user:{id}")).query_async(connection).await?;
                Ok(rmp_serde::from_slice(&bytes)?)
            }
            Self::StampedeCached => Ok(get_user(id).await),
            Self::Cached(cache) => cache.async_cache_get(&id).await?.context("the key is stored"),
            Self::Amalgam(cache) => {
                let load = async move |_| Ok::<_, std::io::Error>(User::new(id));
                Ok(Box::pin(cache.get_or_set(id.to_string(), load).into_future()).await?)
            }
        }
    }
}

#[derive(Default)]
struct Measurement {
    latencies: Vec<Duration>,
    elapsed: Duration,
    server_micros: u64,
}

/// Creates each reader, and stores every key for it.
async fn create_readers(url: String) -> Result<[(&'static str, Reader); 5]> {
    let client = redis::Client::open(&*url)?;
    let mut same_runtime_connection = client.get_multiplexed_async_connection().await?;
    // Driven by another thread, as the cache's own connection is.
    let other_runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let other_thread_connection = Box::leak(Box::new(other_runtime))
        .spawn(async move { client.get_multiplexed_async_connection().await })
        .await??;
    let cached =
        AsyncRedisCache::builder("cached").ttl(TTL).connection_string(&url).build().await?;
    let amalgam = amalgam::Cache::builder()
        .default_options(amalgam::EntryOptions::new(TTL).with_skip_memory(true, true))
        .distributed(Arc::new(RedisDistributedCache::connect(url).await?))
        .serializer(Arc::new(MessagePackSerializer))
        .try_build()?;
    let mut amalgam = Reader::Amalgam(Arc::new(amalgam));
    for id in 0..KEY_COUNT {
        let user = get_user(id).await;
        let set = redis::Cmd::set(format!("user:{id}"), rmp_serde::to_vec_named(&user)?);
        set.exec_async(&mut same_runtime_connection).await?;
        cached.async_cache_set(id, user).await?;
        amalgam.read_user(id).await?;
    }
    Ok([
        ("a bare `GET` and its decoding", Reader::BareGet(same_runtime_connection)),
        ("the same, its connection on another thread", Reader::BareGet(other_thread_connection)),
        ("stampede-cached", Reader::StampedeCached),
        ("cached, `AsyncRedisCache`", Reader::Cached(Arc::new(cached))),
        ("amalgam, Redis tier only", amalgam),
    ])
}

async fn read_all_keys(reader: &Reader, caller_count: u64) -> Result<Vec<Duration>> {
    let run_caller = |first_id: u64| {
        let mut reader = reader.clone();
        async move {
            let mut latencies = Vec::new();
            for id in (first_id..KEY_COUNT).step_by(caller_count as usize) {
                let start = Instant::now();
                ensure!(reader.read_user(id).await?.id == id);
                latencies.push(start.elapsed());
            }
            Ok(latencies)
        }
    };
    let latencies = JoinSet::from_iter((0..caller_count).map(run_caller)).join_all().await;
    Ok(latencies.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// Returns the time that the server has spent in commands since `CONFIG RESETSTAT`, heartbeats included.
fn read_server_micros(server: &Server) -> u64 {
    let info: String = server.run_command("INFO commandstats");
    let lines = info.lines().filter(|line| !line.starts_with("cmdstat_config"));
    lines
        .filter_map(|line| line.split_once(",usec=")?.1.split(',').next()?.parse::<u64>().ok())
        .sum()
}

pub(crate) async fn measure_remote_hits(server: Arc<Server>) -> Result<()> {
    let readers = create_readers(server.get_url()).await?;
    println!("\n| reader | callers | median | p99 | reads per second | server time per read |");
    println!("|---|---|---|---|---|---|");
    for caller_count in CALLER_COUNTS {
        let mut measurements = readers.each_ref().map(|_| Measurement::default());
        for _ in 0..ROUND_COUNT {
            for ((_, reader), measurement) in readers.iter().zip(&mut measurements) {
                server.run_command::<()>("CONFIG RESETSTAT");
                let start = Instant::now();
                measurement.latencies.extend(read_all_keys(reader, caller_count).await?);
                measurement.elapsed += start.elapsed();
                measurement.server_micros += read_server_micros(&server);
            }
        }
        for ((name, _), mut measurement) in readers.iter().zip(measurements) {
            measurement.latencies.sort();
            let read_count = measurement.latencies.len();
            let [median, p99] =
                [50, 99].map(|percent| measurement.latencies[read_count * percent / 100]);
            let throughput = read_count as f64 / measurement.elapsed.as_secs_f64();
            let server_micros = measurement.server_micros as f64 / read_count as f64;
            println!(
                "| {name} | {caller_count} | {median:.1?} | {p99:.1?} | {throughput:.0} | {server_micros:.2}µs |"
            );
        }
    }
    let stats = USERS.stats().redis.unwrap_or_default();
    let call_count = (CALLER_COUNTS.len() * ROUND_COUNT) as u64 * KEY_COUNT;
    ensure!(stats.misses == KEY_COUNT && stats.hits > call_count * 99 / 100, "{stats:?}");
    Ok(())
}
