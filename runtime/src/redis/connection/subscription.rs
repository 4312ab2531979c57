//! The pub/sub connection on which invalidations arrive, and the heartbeat that proves that they do.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::StreamExt;
use redis::{Client, Pipeline, RedisResult};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::progress::ProgressCounter;
use super::session::Session;
use crate::redis::protocol::keyspace::{Keyspace, Token};

/// How many timeouts a heartbeat may spend behind other messages that keep arriving.
const MAX_BACKLOG_FACTOR: u32 = 10;

static NEXT_HEARTBEAT_NUMBER: AtomicU64 = AtomicU64::new(1);

/// Receives messages on a task of its own until it is dropped or its connection closes.
pub(in crate::redis) struct Subscription {
    server_address: String,
    channel: String,
    heartbeat_channel: String,
    heartbeat_prefix: String,
    /// The number of the latest heartbeat that has arrived. The sender is dropped with the connection.
    heartbeat_number: watch::Receiver<u64>,
    progress: Arc<ProgressCounter>,
    task: AbortHandle,
}

impl Subscription {
    /// Subscribes to the namespace's channel, and calls `on_message` with each payload in order.
    pub(in crate::redis) async fn open(
        client: &Client,
        keyspace: &Keyspace,
        process_id: Token,
        timeout: Duration,
        on_message: impl Fn(&[u8]) + Send + 'static,
    ) -> RedisResult<Self> {
        let progress = Arc::new(ProgressCounter::new());
        let mut connection = progress.wait_for_reply(timeout, client.get_async_pubsub()).await?;
        progress.wait_for_reply(timeout, connection.subscribe(&keyspace.channel)).await?;
        let mut heartbeat_channel = keyspace.format_heartbeat_channel(process_id);
        match progress.wait_for_reply(timeout, connection.subscribe(&heartbeat_channel)).await {
            Err(error) if error.code() == Some("NOPERM") => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!(
                        "Redis refuses the heartbeat channel, so every process receives this \
                         process's heartbeats; grant the ACL right `&NAMESPACE:*`"
                    );
                });
                heartbeat_channel.clone_from(&keyspace.channel);
            }
            result => result?,
        }

        let heartbeat_prefix = format!("{process_id} heartbeat ");
        let (heartbeat_sender, heartbeat_number) = watch::channel(0);
        let (prefix, task_progress) = (heartbeat_prefix.clone(), Arc::clone(&progress));
        let task = tokio::spawn(async move {
            let mut messages = connection.into_on_message();
            while let Some(message) = messages.next().await {
                task_progress.record_progress();
                let payload = message.get_payload_bytes();
                match parse_heartbeat(payload, &prefix) {
                    Some(number) => {
                        heartbeat_sender.send_modify(|latest| *latest = number.max(*latest))
                    }
                    None => on_message(payload),
                }
                // A burst of messages must not starve the thread's other tasks.
                tokio::task::consume_budget().await;
            }
        });
        Ok(Self {
            server_address: client.get_connection_info().addr().to_string(),
            channel: keyspace.channel.clone(),
            heartbeat_channel,
            heartbeat_prefix,
            heartbeat_number,
            progress,
            task: task.abort_handle(),
        })
    }

    /// Returns true if this is connected to the server to which `session` publishes.
    pub(in crate::redis) fn is_on_channel_owner(&self, session: &Session) -> bool {
        let owner = session.get_owner(&self.channel);
        owner.get_client().get_connection_info().addr().to_string() == self.server_address
    }

    /// Publishes a heartbeat by the route that invalidations take, and returns whether it arrived.
    /// If it did, every message that was published before this call has been applied.
    pub(in crate::redis) async fn exchange_heartbeat(
        &self,
        session: &Session,
        timeout: Duration,
    ) -> RedisResult<bool> {
        // A Cluster redirects an invalidation's script, but never a bare `PUBLISH`.
        let publisher = if session.is_cluster() {
            session.find_write_executor(&self.channel, timeout).await?
        } else {
            session.get_owner(&self.channel)
        };
        let number = NEXT_HEARTBEAT_NUMBER.fetch_add(1, SeqCst);
        let payload = format!("{}{number}", self.heartbeat_prefix);
        let mut publish = Pipeline::new();
        publish.cmd("PUBLISH").arg(&self.heartbeat_channel).arg(payload);
        publisher.send_pipeline(&publish, timeout).await?.remove(0).extract_error()?;
        let mut receiver = self.heartbeat_number.clone();
        let arrival = async {
            let arrival = receiver.wait_for(|latest| *latest >= number).await;
            arrival.map(drop).map_err(|_| io::Error::from(io::ErrorKind::NotConnected).into())
        };
        let arrival = self.progress.run_until_silent(timeout, arrival);
        Ok(matches!(tokio::time::timeout(timeout * MAX_BACKLOG_FACTOR, arrival).await, Ok(Ok(()))))
    }

    pub(in crate::redis) fn is_closed(&self) -> bool {
        self.heartbeat_number.has_changed().is_err()
    }

    pub(in crate::redis) async fn wait_until_closed(&self) {
        let _ = self.heartbeat_number.clone().wait_for(|_| false).await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn parse_heartbeat(payload: &[u8], prefix: &str) -> Option<u64> {
    str::from_utf8(payload.strip_prefix(prefix.as_bytes())?).ok()?.parse().ok()
}
