//! Cached functions over an origin that fails, stalls and panics.

use std::panic::resume_unwind;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use stampede_cached::{Cache, Origin, stampede_cached};
use tokio::time::sleep;

use crate::event::{Function, Key, SECOND, Timestamp, ValueId, get_wall_time};

/// The sum of the TTL with jitter, the longer stale window, and the duration of a slow load.
pub(crate) const MAX_VALUE_AGE: Timestamp = (22 + 20 + 10) * SECOND;

/// How much older a value can be when [`Function::Nested`] returns it: that function's TTL and load.
pub(crate) const MAX_NESTING_DELAY: Timestamp = (20 + 5) * SECOND;

const TAG_COUNT: u32 = 1_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) value_id: ValueId,
    /// Makes a leaked value large enough to affect resident memory.
    padding: String,
}

impl Row {
    pub(crate) fn new(key: Key, created_at: Timestamp) -> Self {
        Row { value_id: ValueId { key, created_at }, padding: "x".repeat(200) }
    }
}

static SPAWNED: Cache<u32, Row> = create_cache("spawned");
static INLINE: Cache<u32, Row> = create_cache("inline");
static AHEAD: Cache<u32, Row> = create_cache("ahead");
static NESTED: Cache<u32, Row> = create_cache("nested");
static LOCAL: Cache<u32, Row> = Cache::new();

#[cfg(feature = "redis")]
const fn create_cache(name: &'static str) -> Cache<u32, Row> {
    Cache::distributed(name)
}

#[cfg(not(feature = "redis"))]
const fn create_cache(_: &str) -> Cache<u32, Row> {
    Cache::new()
}

pub(crate) static ORIGIN: Origin =
    Origin::new("origin").limit(16).queue(64).breaker(10, Duration::from_millis(500));

#[stampede_cached(
    cache = SPAWNED, name = "spawned", ttl = "20s", jitter = 0.1, swr = "10s",
    stale_if_error = "20s", negative = "2s", timeout = "1s", origin = ORIGIN, share_errors,
    tags = [get_tag(id).to_string()]
)]
async fn get_spawned(id: u32) -> Result<Option<Row>> {
    let row = read_origin(Key(Function::Spawned, id)).await;
    if id.is_multiple_of(10) {
        get_ahead(id % 100).await?;
    }
    row
}

#[stampede_cached(
    cache = INLINE, name = "inline", ttl = "20s", swr = "10s", inline,
    tags = [get_tag(id).to_string()]
)]
async fn get_inline(id: u32) -> Result<Option<Row>> {
    read_origin(Key(Function::Inline, id)).await
}

#[stampede_cached(
    cache = AHEAD, name = "ahead", ttl = "3s", stale_if_error = "20s", refresh_ahead(idle = "5s"),
    max_wait = "2s", origin = ORIGIN, tags = [get_tag(id).to_string()]
)]
async fn get_ahead(id: u32) -> Result<Option<Row>> {
    read_origin(Key(Function::RefreshAhead, id)).await
}

#[stampede_cached(cache = LOCAL, name = "local", ttl = "20s", tags = [get_tag(id).to_string()])]
async fn get_local(id: u32) -> Result<Option<Row>> {
    read_origin(Key(Function::Local, id)).await
}

#[stampede_cached(cache = NESTED, name = "nested", ttl = "20s")]
async fn get_nested(id: u32) -> Result<Option<Row>> {
    match get_source_key(Key(Function::Nested, id)) {
        Key(Function::Local, id) => get_local(id).await,
        _ => get_spawned(id).await,
    }
}

/// Returns the key whose value a call for `key` returns.
pub(crate) fn get_source_key(key: Key) -> Key {
    match key {
        Key(Function::Nested, id) if id.is_multiple_of(3) => Key(Function::Local, id),
        Key(Function::Nested, id) => Key(Function::Spawned, id),
        _ => key,
    }
}

pub(crate) async fn call_function(Key(function, id): Key) -> Result<Option<Row>> {
    match function {
        Function::Spawned => get_spawned(id).await,
        Function::Inline => get_inline(id).await,
        Function::RefreshAhead => get_ahead(id).await,
        Function::Local => get_local(id).await,
        Function::Nested => get_nested(id).await,
    }
}

pub(crate) fn get_cache(function: Function) -> &'static Cache<u32, Row> {
    match function {
        Function::Spawned => &SPAWNED,
        Function::Inline => &INLINE,
        Function::RefreshAhead => &AHEAD,
        Function::Local => &LOCAL,
        Function::Nested => &NESTED,
    }
}

pub(crate) fn get_tag(id: u32) -> u32 {
    id % TAG_COUNT
}

pub(crate) fn is_existing_key(Key(_, id): Key) -> bool {
    id % 50 != 49
}

async fn read_origin(key: Key) -> Result<Option<Row>> {
    let created_at = get_wall_time();
    sleep(Duration::from_micros(rand::random_range(0..5_000))).await;
    let is_down = (created_at / SECOND).is_multiple_of(30);
    match rand::random_range(0..10_000) {
        // This unwinds as a panic does, but prints nothing.
        0..10 => resume_unwind(Box::new("the origin panicked")),
        10..12 => sleep(Duration::from_secs(3)).await,
        random_sample if random_sample < 200 || is_down => bail!("the origin failed"),
        _ => {}
    }
    Ok(is_existing_key(key).then(|| Row::new(key, created_at)))
}
