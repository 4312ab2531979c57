//! Asks the sentinels for the primary's address, and listens for their failover events.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::aio::MultiplexedConnection;
use redis::{Client, Pipeline, RedisResult, from_redis_value};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::endpoint::Address;
use super::node::open_multiplexed;
use super::progress::ProgressCounter;
use crate::support::sync::Mutex;

/// How long a poll waits for the other sentinels once one has replied.
const SLOW_SENTINEL_TIMEOUT: Duration = Duration::from_millis(250);
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(1);
const EVENT_CHANNELS: [&str; 3] = ["+selected-slave", "+promoted-slave", "+switch-master"];

pub(in crate::redis) struct Sentinels {
    service: &'static str,
    /// Each sentinel, and its idle connection.
    sentinels: Vec<(&'static Client, Option<MultiplexedConnection>)>,
    events: Arc<FailoverEvents>,
}

#[derive(Default)]
struct FailoverEvents {
    notifier: Notify,
    /// The replica that a failover is about to promote.
    candidate: Mutex<Option<Address>>,
}

/// One sentinel's view of the service.
pub(in crate::redis) struct PrimaryReport {
    pub(in crate::redis) address: Address,
    /// Increases with each failover.
    pub(in crate::redis) epoch: u64,
}

impl Sentinels {
    /// Spawns a listener for each sentinel on the current runtime.
    pub(in crate::redis) fn start(
        clients: &'static [Client],
        service: &'static str,
        timeout: Duration,
    ) -> Self {
        let events = Arc::<FailoverEvents>::default();
        for client in clients {
            let events = Arc::clone(&events);
            tokio::spawn(async move {
                loop {
                    // Polling covers for a sentinel whose events are unavailable.
                    let _ = events.receive_events(client, service, timeout).await;
                    sleep(RESUBSCRIBE_DELAY).await;
                }
            });
        }
        Self { service, sentinels: clients.iter().map(|client| (client, None)).collect(), events }
    }

    pub(in crate::redis) async fn wait_for_event(&self) {
        self.events.notifier.notified().await;
    }

    pub(in crate::redis) fn take_candidate(&self) -> Option<Address> {
        self.events.candidate.lock().take()
    }

    /// Returns at least one report, or else the last sentinel's error.
    pub(in crate::redis) async fn poll_reports(
        &mut self,
        timeout: Duration,
    ) -> RedisResult<Vec<PrimaryReport>> {
        let mut queries = FuturesUnordered::new();
        for (client, connection) in &mut self.sentinels {
            queries.push(query_primary(client, connection, self.service, timeout));
        }
        let mut first_report = Err(io::Error::other("no sentinel is configured").into());
        while first_report.is_err()
            && let Some(report) = queries.next().await
        {
            first_report = report;
        }
        let mut reports = vec![first_report?];
        let expires_at = Instant::now() + SLOW_SENTINEL_TIMEOUT;
        while let Ok(Some(report)) = timeout_at(expires_at, queries.next()).await {
            reports.extend(report);
        }
        Ok(reports)
    }
}

impl FailoverEvents {
    async fn receive_events(
        &self,
        client: &Client,
        service: &str,
        timeout: Duration,
    ) -> RedisResult<()> {
        let progress = ProgressCounter::new();
        let mut subscription =
            progress.run_until_silent(timeout, client.get_async_pubsub()).await?;
        progress.run_until_silent(timeout, subscription.subscribe(&EVENT_CHANNELS)).await?;
        let mut messages = subscription.into_on_message();
        while let Some(message) = messages.next().await {
            let payload: String = message.get_payload()?;
            if let ["slave", _, host, port, "@", name, ..] =
                payload.split(' ').collect::<Vec<_>>()[..]
                && name == service
                && message.get_channel_name() == "+selected-slave"
                && let Ok(port) = port.parse()
            {
                *self.candidate.lock() = Some(Address::Tcp(host.to_owned(), port));
            }
            self.notifier.notify_one();
        }
        Ok(())
    }
}

/// Leaves a connection in `idle_connection` only if it has replied.
async fn query_primary(
    client: &Client,
    idle_connection: &mut Option<MultiplexedConnection>,
    service: &str,
    timeout: Duration,
) -> RedisResult<PrimaryReport> {
    let progress = ProgressCounter::new();
    let mut connection = match idle_connection.take() {
        Some(connection) => connection,
        None => progress.wait_for_reply(timeout, open_multiplexed(client)).await?,
    };
    // The epoch is read first, so that a new epoch is never paired with the old address.
    let mut pipeline = Pipeline::new();
    pipeline.cmd("SENTINEL").arg("MASTER").arg(service);
    pipeline.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    let replies = connection.send_packed_commands(&pipeline, 0, 2);
    let mut replies = progress.wait_for_reply(timeout, replies).await?.into_iter();
    *idle_connection = Some(connection);

    let state: HashMap<String, String> =
        from_redis_value(replies.next().unwrap_or_default()).unwrap_or_default();
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    let Some((host, port)) = from_redis_value(replies.next().unwrap_or_default().extract_error()?)?
    else {
        let cause = format!("the sentinels watch no service named `{service}`");
        return Err(io::Error::other(cause).into());
    };
    Ok(PrimaryReport { address: Address::Tcp(host, port), epoch })
}
