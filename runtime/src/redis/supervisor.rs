//! The background thread that connects to Redis, follows its topology, detects failures and reconnects.
//!
//! The thread has its own runtime, so it outlives the application's runtimes and keeps real time
//! when their clocks are paused.
//!
//! # Invariants
//! - The state is `Up` only while published heartbeats arrive on the subscription.
//! - Memory is resynchronised exactly when the subscription may have had a gap. A subscription
//!   outlives a failed session, and is handed over with an overlap when the channel's owner changes.
//! - After a gap, no load acquires a lease under the new subscription until the resynchronisation starts.
//! - Recent writes are replayed whenever a primary is lost or replaced, ahead of every later read.

use std::io;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select, try_join};
use redis::{Client, RedisResult};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::config::{Config, InstallError};
use super::connection::endpoint::Endpoint;
use super::connection::locator::Locator;
use super::connection::session::Session;
use super::connection::state::{CONNECTION, SharedConnection};
use super::connection::subscription::Subscription;
use super::outbox::OUTBOX;
use super::protocol::message::{Message, MessageKind};
use super::stats::describe_error;
use super::{subscriber, writer};
use crate::stats::LinkState;
use crate::time::{LogRateLimiter, clock};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_DELAY_MS: std::ops::Range<u64> = 100..500;

/// How long a replaced subscription stays open, for processes that still publish to its server.
const HANDOVER_OVERLAP: Duration = Duration::from_secs(5);

/// How long a subscription to a failover candidate waits for that replica's promotion.
const STANDBY_TIMEOUT: Duration = Duration::from_secs(30);

/// Validates `config` and starts the supervisor's thread.
pub(super) fn start_supervisor(config: Config) -> Result<(), InstallError> {
    let endpoint = Endpoint::new(&config)?;
    let mut is_first_call = false;
    let connection = CONNECTION.get_or_try_init(|| {
        is_first_call = true;
        let database = endpoint.get_database();
        let runtime = spawn_thread(endpoint)
            .map_err(|error| InstallError::new(format!("its thread did not start: {error}")))?;
        Ok(SharedConnection::new(config, database, runtime))
    })?;
    if !is_first_call {
        return Err(InstallError::new("it is already installed; call `install` once in a process"));
    }
    subscriber::resynchronize_distributed_caches(&connection.runtime);
    Ok(())
}

fn spawn_thread(endpoint: Endpoint) -> io::Result<Handle> {
    let (handle_sender, handle_receiver) = mpsc::channel();
    std::thread::Builder::new().name("stampede-redis".to_owned()).spawn(move || {
        // Built on this thread, because dropping a runtime inside the application's would panic.
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return drop(handle_sender.send(Err(error))),
        };
        let _ = handle_sender.send(Ok(runtime.handle().clone()));
        runtime.block_on(run_reconnect_loop(CONNECTION.wait(), Box::leak(Box::new(endpoint))));
    })?;
    handle_receiver.recv().map_err(io::Error::other)?
}

async fn run_reconnect_loop(
    connection: &'static SharedConnection,
    endpoint: &'static Endpoint,
) -> ! {
    let timeout = connection.config.get_background_timeout();
    let mut supervisor = Supervisor {
        connection,
        endpoint,
        timeout,
        locator: Locator::start(endpoint, timeout),
        standby: None,
        channel_owner_incarnation: 0,
        primary_incarnations: Vec::new(),
        has_message_gap: true,
    };
    let (outage_log_limiter, mut last_cause) = (LogRateLimiter::default(), String::new());
    loop {
        let Err(error) = supervisor.run_session().await;
        let (cause, was_connected) = (describe_error(&error), connection.get_session().is_some());
        supervisor.standby = None;
        connection.set_down();
        OUTBOX.suspend();
        if outage_log_limiter.try_acquire(clock::now()) || was_connected || cause != last_cause {
            tracing::warn!(%cause, "Redis is unavailable; loading locally");
        }
        last_cause = cause;
        sleep(Duration::from_millis(rand::random_range(RECONNECT_DELAY_MS))).await;
    }
}

struct Supervisor {
    connection: &'static SharedConnection,
    endpoint: &'static Endpoint,
    timeout: Duration,
    locator: Locator,
    standby: Option<Standby>,
    /// The incarnation of the server through which the last heartbeat arrived.
    channel_owner_incarnation: u64,
    /// The incarnations of the session's primaries, when they were last checked.
    primary_incarnations: Vec<u64>,
    /// True from when a message may have been missed until the resynchronisation starts.
    has_message_gap: bool,
}

/// A subscription to the replica that the sentinels are about to promote.
struct Standby {
    candidate: Client,
    subscription: Subscription,
    opened_at: Instant,
    /// True if the sentinels still named the old primary after this was opened. No process can then
    /// have published on the replica before the subscription.
    is_ahead_of_publishers: bool,
}

impl Supervisor {
    async fn run_session(&mut self) -> RedisResult<!> {
        let connection = self.connection;
        let topology = self.locator.find_topology().await?;
        let session = Arc::new(Session::open(self.endpoint, topology, self.timeout).await?);
        session.check_health(&connection.keyspace.channel, self.timeout).await?;
        self.restore_subscription(&session).await?;
        // The replay comes first, so that a server that rejects it does not cause a
        // resynchronisation on every attempt.
        writer::flush_outbox(connection, &session).await?;
        OUTBOX.resume();
        // A distributed load waits for the first attempt until it fails or is slow. A local one does not.
        if connection.get_state() == LinkState::Connecting {
            self.has_message_gap = false;
            subscriber::resynchronize_local_tags(&connection.runtime);
        }
        self.resynchronize_after_gap();
        connection.set_up(&session);
        tracing::info!("connected to Redis");
        let Err(error) =
            try_join(writer::deliver_writes(connection, &session), self.monitor_session(&session))
                .await;
        Err(error)
    }

    async fn monitor_session(&mut self, session: &Arc<Session>) -> RedisResult<!> {
        let connection = self.connection;
        self.primary_incarnations = list_incarnations(session);
        loop {
            self.wait_for_next_check().await?;
            self.open_standby().await;
            let sent_at = Instant::now();
            session.check_health(&connection.keyspace.channel, self.timeout).await?;
            let is_responsive = sent_at.elapsed() <= connection.config.deadline;
            self.replay_if_primary_changed(session);
            if !self.follow_topology(session).await? {
                self.require_heartbeat(session).await?;
            }
            if is_responsive && connection.get_state() == LinkState::Slow {
                connection.set_up(session);
            }
        }
    }

    fn replay_if_primary_changed(&mut self, session: &Session) {
        let previous =
            std::mem::replace(&mut self.primary_incarnations, list_incarnations(session));
        if previous.iter().any(|incarnation| !self.primary_incarnations.contains(incarnation)) {
            OUTBOX.replay_recent();
        }
    }

    async fn wait_for_next_check(&self) -> RedisResult<()> {
        let subscription = self.get_subscription()?;
        let standby_closed = pin!(async {
            match &self.standby {
                Some(standby) => standby.subscription.wait_until_closed().await,
                None => std::future::pending().await,
            }
        });
        let (closed, sentinel_event) =
            (pin!(subscription.wait_until_closed()), pin!(self.locator.wait_for_event()));
        let event = select(sentinel_event, standby_closed);
        match timeout(HEARTBEAT_INTERVAL, select(closed, event)).await {
            Ok(Either::Left(_)) => {
                Err(io::Error::other("the subscription's connection was closed").into())
            }
            _ => Ok(()),
        }
    }

    /// Applies a topology change. Returns true if the subscription has moved to another server.
    async fn follow_topology(&mut self, session: &Session) -> RedisResult<bool> {
        let old_subscription = self.get_subscription()?;
        // In a Cluster, a heartbeat reaches the old subscription through the new owner.
        let mut is_old_subscription_current = session.is_cluster();
        if let Some(topology) =
            self.locator.find_new_topology(session, &self.connection.keyspace.channel).await?
        {
            if !session.is_cluster() {
                is_old_subscription_current =
                    old_subscription.exchange_heartbeat(session, self.timeout).await?;
            }
            session.set_topology(topology, self.timeout).await?;
            // With no await in between, so that no read reaches a new primary before the replay.
            self.replay_if_primary_changed(session);
        }
        if old_subscription.is_on_channel_owner(session) {
            self.standby.take_if(|standby| standby.opened_at.elapsed() > STANDBY_TIMEOUT);
            if let Some(standby) = &mut self.standby {
                standby.is_ahead_of_publishers = true;
            }
            return Ok(false);
        }

        self.has_message_gap = true;
        let standby = self.standby.take().filter(|standby| {
            standby.subscription.is_on_channel_owner(session) && !standby.subscription.is_closed()
        });
        let (subscription, is_continuous) = match standby {
            Some(standby) => (standby.subscription, standby.is_ahead_of_publishers),
            None => {
                let subscription = self.subscribe_to_channel_owner(session).await?;
                let is_continuous = session.is_cluster()
                    && old_subscription.exchange_heartbeat(session, self.timeout).await?;
                (subscription, is_continuous)
            }
        };
        self.has_message_gap = !(is_continuous && is_old_subscription_current);
        self.resynchronize_after_gap();
        self.connection.set_subscription(Some(Arc::new(subscription)));
        self.require_heartbeat(session).await?;
        tokio::spawn(async move {
            timeout(HANDOVER_OVERLAP, old_subscription.wait_until_closed()).await
        });
        Ok(true)
    }

    /// Keeps the previous session's subscription if it still receives messages, or else replaces it.
    async fn restore_subscription(&mut self, session: &Session) -> RedisResult<()> {
        if let Some(subscription) = self.connection.get_subscription()
            && subscription.is_on_channel_owner(session)
            && self.get_channel_owner_incarnation(session) == self.channel_owner_incarnation
            && subscription.exchange_heartbeat(session, self.timeout).await?
        {
            return Ok(());
        }
        self.has_message_gap = true;
        self.connection
            .set_subscription(Some(Arc::new(self.subscribe_to_channel_owner(session).await?)));
        self.require_heartbeat(session).await
    }

    async fn require_heartbeat(&mut self, session: &Session) -> RedisResult<()> {
        if !self.get_subscription()?.exchange_heartbeat(session, self.timeout).await? {
            self.connection.set_subscription(None);
            return Err(io::Error::other(
                "a published heartbeat did not arrive on the subscription",
            )
            .into());
        }
        self.channel_owner_incarnation = self.get_channel_owner_incarnation(session);
        Ok(())
    }

    async fn open_standby(&mut self) {
        // A sentinel closes the replica's connections when it promotes it.
        let closed_standby = self.standby.take_if(|standby| standby.subscription.is_closed());
        let candidate = self
            .locator
            .take_failover_candidate()
            .or(closed_standby.map(|standby| standby.candidate));
        // If this fails, the failover is followed with a resynchronisation.
        if let Some(candidate) = candidate
            && let Ok(subscription) = self.subscribe(&candidate).await
        {
            self.standby = Some(Standby {
                candidate,
                subscription,
                opened_at: Instant::now(),
                is_ahead_of_publishers: false,
            });
        }
    }

    fn resynchronize_after_gap(&mut self) {
        if std::mem::take(&mut self.has_message_gap) {
            subscriber::resynchronize_distributed_caches(&self.connection.runtime);
            subscriber::resynchronize_local_tags(&self.connection.runtime);
        }
    }

    fn get_subscription(&self) -> RedisResult<Arc<Subscription>> {
        self.connection
            .get_subscription()
            .ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
    }

    fn get_channel_owner_incarnation(&self, session: &Session) -> u64 {
        session.get_owner(&self.connection.keyspace.channel).get_incarnation()
    }

    async fn subscribe_to_channel_owner(&self, session: &Session) -> RedisResult<Subscription> {
        self.subscribe(session.get_owner(&self.connection.keyspace.channel).get_client()).await
    }

    async fn subscribe(&self, client: &Client) -> RedisResult<Subscription> {
        let connection = self.connection;
        let on_message = move |payload: &[u8]| handle_message(connection, payload);
        Subscription::open(
            client,
            &connection.keyspace,
            connection.process_id,
            self.timeout,
            on_message,
        )
        .await
    }
}

fn list_incarnations(session: &Session) -> Vec<u64> {
    session.list_nodes().iter().map(|node| node.get_incarnation()).collect()
}

/// A key's `Hash` or a value's `Drop` may panic here. That closes the subscription, which counts as a gap.
fn handle_message(connection: &SharedConnection, payload: &[u8]) {
    let Some(message) = Message::parse(payload) else { return };
    if message.database.is_some_and(|database| database != connection.database) {
        return;
    }
    // This process applied its own invalidations when it made them.
    if let MessageKind::Invalidation(kind) = message.kind
        && message.sender != connection.process_id
    {
        subscriber::apply_invalidation(kind, message.target);
    }
    if let Some(digest) = message.target.digest
        && message.target.is_entry()
    {
        connection.get_lease_notifier(digest).notify_waiters();
    }
}
