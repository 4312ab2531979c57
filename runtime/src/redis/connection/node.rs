//! The command connection to one server, with that server's incarnation and clock.

use std::pin::pin;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Pipeline, RedisResult, Value, from_redis_value};
use tokio::sync::OnceCell;

use super::progress::ProgressCounter;
use crate::redis::protocol::keyspace::Digest;
use crate::support::sync::Mutex;

pub(in crate::redis) struct Node {
    client: Client,
    connection: OnceCell<NodeConnection>,
    progress: ProgressCounter,
    incarnation: AtomicU64,
    /// The flags of the scripts whose source has been sent.
    sent_scripts: AtomicU8,
    /// An instant, and the server's time at that instant.
    clock_sample: Mutex<Option<(Instant, Duration)>>,
}

struct NodeConnection {
    commands: MultiplexedConnection,
    /// The reply to `INFO server`, or `None` if the server refuses `INFO`.
    server_info: Option<String>,
}

impl Node {
    /// The node connects at its first use.
    pub(in crate::redis) fn new(client: Client) -> Self {
        Self {
            client,
            connection: OnceCell::new(),
            progress: ProgressCounter::new(),
            incarnation: AtomicU64::new(0),
            sent_scripts: AtomicU8::new(0),
            clock_sample: Mutex::default(),
        }
    }

    pub(in crate::redis) fn get_client(&self) -> &Client {
        &self.client
    }

    /// Returns a hash of the server's run id and replication id, or 0 if it refuses `INFO`.
    ///
    /// The run id changes at a restart, and the replication id at a promotion to primary.
    pub(in crate::redis) fn get_incarnation(&self) -> u64 {
        self.incarnation.load(Relaxed)
    }

    /// Returns true the first time that it is called for a script's flag.
    pub(in crate::redis) fn mark_script_sent(&self, script_flag: u8) -> bool {
        self.sent_scripts.fetch_or(script_flag, Relaxed) & script_flag == 0
    }

    /// Returns `standalone`, `cluster` or `sentinel`, if the server has reported it.
    pub(in crate::redis) fn get_server_mode(&self) -> Option<&str> {
        let info = self.connection.get()?.server_info.as_deref()?;
        find_info_field(info, "redis_mode").or_else(|| find_info_field(info, "server_mode"))
    }

    /// Estimates the server's clock. The estimate is ahead by at most one round trip.
    pub(in crate::redis) fn estimate_server_time(&self, now: Instant) -> Duration {
        self.clock_sample.lock().map_or(Duration::ZERO, |(sampled_at, server_time)| {
            server_time + now.saturating_duration_since(sampled_at)
        })
    }

    /// Returns one value for each command. A command's error is a `Value::ServerError`.
    pub(in crate::redis) async fn send_pipeline(
        &self,
        pipeline: &Pipeline,
        timeout: Duration,
    ) -> RedisResult<Vec<Value>> {
        self.send_on(self.connect(timeout).await?, pipeline, timeout).await
    }

    /// Connects if necessary, or else reads the server's incarnation and clock again.
    pub(in crate::redis) async fn refresh_state(&self, timeout: Duration) -> RedisResult<()> {
        match self.connection.get() {
            Some(connection) => self.read_state(connection, timeout).await,
            None => self.connect(timeout).await.map(drop),
        }
    }

    pub(in crate::redis) async fn ensure_connected(&self, timeout: Duration) -> RedisResult<()> {
        self.connect(timeout).await.map(drop)
    }

    async fn connect(&self, timeout: Duration) -> RedisResult<&NodeConnection> {
        if let Some(connection) = self.connection.get() {
            return Ok(connection);
        }
        // BoxFuture, so that this rare path does not enlarge the future of every command.
        let connecting =
            Box::pin(self.connection.get_or_try_init(|| self.open_connection(timeout)));
        self.progress.run_until_silent(timeout, connecting).await
    }

    async fn open_connection(&self, timeout: Duration) -> RedisResult<NodeConnection> {
        let mut commands =
            self.progress.wait_for_reply(timeout, open_multiplexed(&self.client)).await?;
        let info_command = redis::cmd("INFO").arg("server").take();
        let reply =
            self.progress.wait_for_reply(timeout, commands.send_packed_command(&info_command));
        let server_info = match reply.await? {
            Value::ServerError(error) if matches!(error.code(), "NOPERM" | "ERR") => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!(
                        %error,
                        "Redis refuses `INFO`, so a restart or failover can restore invalidated \
                         values; grant the ACL right `+info`"
                    );
                });
                None
            }
            reply => Some(from_redis_value(reply.extract_error()?)?),
        };
        let connection = NodeConnection { commands, server_info };
        // A sentinel has no `TIME`. The session reports that it is not a data server.
        if !connection.server_info.as_ref().is_some_and(|info| info.contains("_mode:sentinel")) {
            self.read_state(&connection, timeout).await?;
        }
        Ok(connection)
    }

    async fn read_state(&self, connection: &NodeConnection, timeout: Duration) -> RedisResult<()> {
        let mut pipeline = Pipeline::new();
        pipeline.cmd("TIME");
        if connection.server_info.is_some() {
            pipeline.cmd("INFO").arg("replication");
        }
        let sent_at = Instant::now();
        let mut replies = self.send_on(connection, &pipeline, timeout).await?.into_iter();
        let mut take_reply = || replies.next().unwrap_or_default().extract_error();
        let (seconds, microseconds) = from_redis_value(take_reply()?)?;
        self.update_clock(
            sent_at,
            Duration::from_secs(seconds) + Duration::from_micros(microseconds),
        );
        if let Some(server_info) = &connection.server_info {
            let replication_info: String = from_redis_value(take_reply()?)?;
            let ids = [(server_info, "run_id"), (&replication_info, "master_replid")]
                .map(|(info, name)| find_info_field(info, name).unwrap_or_default());
            let Digest(digest) = Digest::compute(ids.join(" ").as_bytes());
            self.incarnation.store(u64::from_be_bytes(digest.as_chunks().0[0]), Relaxed);
        }
        Ok(())
    }

    /// Changes the estimate only as far as the new sample requires, so a slow reply does not skew it.
    fn update_clock(&self, sent_at: Instant, reported_time: Duration) {
        let now = Instant::now();
        let upper_bound = reported_time + (now - sent_at);
        let estimate = self.estimate_server_time(now);
        let is_consistent = (reported_time..=upper_bound).contains(&estimate);
        *self.clock_sample.lock() = Some((now, if is_consistent { estimate } else { upper_bound }));
    }

    async fn send_on(
        &self,
        connection: &NodeConnection,
        pipeline: &Pipeline,
        timeout: Duration,
    ) -> RedisResult<Vec<Value>> {
        let mut commands = connection.commands.clone();
        // Pinned here, because each enclosing future would hold two copies of it.
        let replies = pin!(commands.send_packed_commands(pipeline, 0, pipeline.len()));
        self.progress.wait_for_reply(timeout, replies).await
    }
}

/// Opens a connection that has no timeouts of its own.
pub(in crate::redis) async fn open_multiplexed(
    client: &Client,
) -> RedisResult<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

fn find_info_field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}
