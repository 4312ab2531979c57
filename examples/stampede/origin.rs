//! A mock database whose latency grows with its concurrency, and which records every query.

use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::flags::Settings;
use crate::span_log::{Span, SpanLog};

/// The number of concurrent queries that the origin runs without slowdown.
pub(crate) const WORKER_COUNT: usize = 16;

/// Each multiple of this many queries above `WORKER_COUNT` adds one load time to a new query.
const QUERIES_PER_SLOWDOWN: f64 = 200.0;

/// The limit on the slowdown factor, which bounds the duration of a run on the real clock.
const MAX_SLOWDOWN: f64 = 10.0;

/// The error of a query during an outage, or above the connection limit.
#[derive(Clone, Debug)]
pub(crate) struct Unavailable;

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the origin is unavailable")
    }
}

impl std::error::Error for Unavailable {}

impl From<stampede_cached::Error> for Unavailable {
    fn from(_: stampede_cached::Error) -> Self {
        Self
    }
}

/// The result of a query: its start time, relative to the start of the run.
pub(crate) type Row = Duration;

#[derive(Debug)]
pub(crate) struct Database {
    load_time: Duration,
    max_connections: usize,
    max_slowdown: f64,
    outage: Range<Duration>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    started_at: Option<Instant>,
    running_count: usize,
    queries: SpanLog,
}

impl Database {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            load_time: settings.load_time,
            max_connections: usize::MAX,
            max_slowdown: MAX_SLOWDOWN,
            outage: Range::default(),
            state: Mutex::default(),
        }
    }

    /// Rejects a query immediately while `max_connections` others are running.
    pub(crate) fn with_max_connections(mut self, max_connections: usize) -> Self {
        self.max_connections = max_connections;
        self
    }

    /// Makes every query take the load time, at any concurrency.
    pub(crate) fn with_constant_latency(mut self) -> Self {
        self.max_slowdown = 1.0;
        self
    }

    /// Fails each query that starts within `outage`, after its normal latency.
    pub(crate) fn with_outage(mut self, outage: Range<Duration>) -> Self {
        self.outage = outage;
        self
    }

    /// Ends the warmup, during which queries succeed without slowdown and are not recorded.
    pub(crate) fn start_measurement(&self) -> Instant {
        *self.lock_state().started_at.insert(Instant::now())
    }

    pub(crate) async fn query(&self, id: u64) -> Result<Row, Unavailable> {
        let Some(started_at) = self.lock_state().started_at else {
            sleep(self.load_time).await;
            return Ok(Duration::ZERO);
        };
        let start = started_at.elapsed();
        let connection = self.connect();
        let latency = connection.as_ref().map_or(Duration::ZERO, |connection| connection.latency);
        let end = start + latency;
        self.lock_state().queries.push(Span { id, start, end });

        let _connection = connection?;
        sleep(latency).await;
        if self.outage.contains(&start) {
            return Err(Unavailable);
        }
        Ok(start)
    }

    pub(crate) fn take_queries(&self) -> SpanLog {
        std::mem::take(&mut self.lock_state().queries)
    }

    fn connect(&self) -> Result<Connection<'_>, Unavailable> {
        let mut state = self.lock_state();
        if state.running_count == self.max_connections {
            return Err(Unavailable);
        }
        state.running_count += 1;
        let excess = state.running_count.saturating_sub(WORKER_COUNT) as f64;
        let slowdown = (1.0 + excess / QUERIES_PER_SLOWDOWN).min(self.max_slowdown);
        Ok(Connection { database: self, latency: self.load_time.mul_f64(slowdown) })
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no code panics while holding the lock")
    }
}

/// A guard that counts a query as running until it completes or is cancelled.
struct Connection<'a> {
    database: &'a Database,
    latency: Duration,
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.database.lock_state().running_count -= 1;
    }
}
