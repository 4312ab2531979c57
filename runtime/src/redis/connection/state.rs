//! The connection state that every cache shares: the current session, and the writes that Redis has.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use once_cell::sync::OnceCell;
use redis::RedisResult;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::timeout_at;

use super::progress::TOTAL_PROGRESS;
use super::session::Session;
use super::subscription::Subscription;
use crate::redis::config::Config;
use crate::redis::outbox::{OUTBOX, WriteCommand};
use crate::redis::protocol::keyspace::{Digest, InvalidationTarget, Keyspace, Token};
use crate::redis::protocol::message::{Message, MessageKind};
use crate::remote::Delivery;
use crate::stats::LinkState;
use crate::time::{LogRateLimiter, clock};
use crate::types::Error;

pub(in crate::redis) static CONNECTION: OnceCell<SharedConnection> = OnceCell::new();

pub(in crate::redis) struct SharedConnection {
    pub(in crate::redis) config: Config,
    pub(in crate::redis) keyspace: Keyspace,
    /// The runtime of the supervisor's thread.
    pub(in crate::redis) runtime: Handle,
    /// The sender of this process's messages.
    pub(in crate::redis) process_id: Token,
    pub(in crate::redis) database: i64,
    status: watch::Sender<Status>,
    /// Mirrors `status.state`, so that a miss takes no process-wide lock. It has its own cache line.
    is_usable: CachePadded<AtomicBool>,
    /// The ids of the stores that have been requested and have not finished.
    pending_stores: watch::Sender<BTreeSet<u64>>,
    next_store_id: AtomicU64,
    /// Wakes lease waiters, by their digest's bucket. A spurious wakeup costs one read.
    lease_notifiers: [Notify; 256],
    slow_log_limiter: LogRateLimiter,
}

struct Status {
    state: LinkState,
    session: Option<Arc<Session>>,
    subscription: Option<Arc<Subscription>>,
    /// The number of the outbox's writes that Redis has.
    acknowledged_count: u64,
}

/// A position in this process's writes and stores.
#[derive(Clone, Copy)]
pub(in crate::redis) struct FlushPoint {
    write_count: u64,
    store_count: u64,
}

/// Marks a store as pending until it is dropped.
pub(in crate::redis) struct PendingStore {
    connection: &'static SharedConnection,
    pub(in crate::redis) id: u64,
    /// The number of writes that were queued before the store.
    pub(in crate::redis) write_count: u64,
}

impl PendingStore {
    pub(in crate::redis) fn get_preceding_point(&self) -> FlushPoint {
        FlushPoint { write_count: self.write_count, store_count: self.id }
    }
}

impl Drop for PendingStore {
    fn drop(&mut self) {
        self.connection.pending_stores.send_modify(|ids| _ = ids.remove(&self.id));
    }
}

impl SharedConnection {
    pub(in crate::redis) fn new(config: Config, database: i64, runtime: Handle) -> Self {
        let status = Status {
            state: LinkState::Connecting,
            session: None,
            subscription: None,
            acknowledged_count: 0,
        };
        Self {
            keyspace: Keyspace::new(&config.namespace),
            config,
            runtime,
            process_id: Token::random(),
            database,
            status: watch::Sender::new(status),
            is_usable: AtomicBool::new(true).into(),
            pending_stores: watch::Sender::default(),
            next_store_id: AtomicU64::new(1),
            lease_notifiers: [const { Notify::const_new() }; 256],
            slow_log_limiter: LogRateLimiter::default(),
        }
    }

    pub(in crate::redis) fn get() -> Option<&'static Self> {
        CONNECTION.get()
    }

    pub(in crate::redis) fn get_link_state() -> LinkState {
        Self::get().map_or(LinkState::NotInstalled, Self::get_state)
    }

    /// Queues a write. One that is made before `install` is delivered as an invalidation after it.
    pub(in crate::redis) fn enqueue_write(command: WriteCommand) -> Delivery {
        let Some(connection) = Self::get() else {
            OUTBOX.enqueue_replay(&command);
            return Delivery::local();
        };
        let acknowledgement = OUTBOX.enqueue(command, connection.is_usable());
        Delivery::from_acknowledgement(async { acknowledgement.await.or(Err(Error::Undelivered)) })
    }

    pub(in crate::redis) fn get_state(&self) -> LinkState {
        self.status.borrow().state
    }

    /// Returns true if a call should try Redis.
    pub(in crate::redis) fn is_usable(&self) -> bool {
        self.is_usable.load(SeqCst)
    }

    pub(in crate::redis) fn create_message<'a>(
        &self,
        kind: MessageKind,
        target: InvalidationTarget<'a>,
    ) -> Message<'a> {
        Message { sender: self.process_id, kind, target, database: Some(self.database) }
    }

    pub(in crate::redis) fn get_lease_notifier(&self, digest: Digest) -> &Notify {
        &self.lease_notifiers[digest.get_bucket()]
    }

    pub(in crate::redis) fn get_session(&self) -> Option<Arc<Session>> {
        self.status.borrow().session.clone()
    }

    pub(in crate::redis) fn get_subscription(&self) -> Option<Arc<Subscription>> {
        self.status.borrow().subscription.clone()
    }

    /// Returns the session once Redis has this process's first `write_count` writes. An earlier read
    /// or store could restore a value that one of them removes.
    pub(in crate::redis) async fn wait_for_flushed_session(
        &self,
        write_count: u64,
        timeout: Duration,
    ) -> RedisResult<Arc<Session>> {
        if let Status { session: Some(session), acknowledged_count, .. } = &*self.status.borrow()
            && *acknowledged_count >= write_count
        {
            return Ok(Arc::clone(session));
        }
        let mut status = self.status.subscribe();
        let flushed = async {
            let flushed = status.wait_for(|status| match status.session {
                Some(_) => status.acknowledged_count >= write_count,
                None => status.state != LinkState::Connecting,
            });
            let session = flushed.await.ok().and_then(|status| status.session.clone());
            session.ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
        };
        Box::pin(TOTAL_PROGRESS.run_until_silent(timeout, flushed)).await
    }

    /// Runs a request that a call waits for, on the supervisor's runtime, until `expires_at`.
    pub(in crate::redis) async fn run_foreground_request<T>(
        &self,
        expires_at: Instant,
        request: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let result = timeout_at(expires_at.into(), request).await.unwrap_or_else(|_| {
            let cause = "the request was queued behind other commands for ten times `deadline`";
            Err(io::Error::other(cause).into())
        });
        // A load that bypasses the first connection attempt can miss messages, so that must end it too.
        if let Err(error) = &result
            && (error.is_timeout() || self.get_state() == LinkState::Connecting)
        {
            self.mark_slow();
        }
        result
    }

    pub(in crate::redis) fn begin_store(&'static self) -> PendingStore {
        let id = self.next_store_id.fetch_add(1, Relaxed);
        self.pending_stores.send_modify(|ids| _ = ids.insert(id));
        PendingStore { connection: self, id, write_count: OUTBOX.get_enqueued_count() }
    }

    pub(in crate::redis) fn is_store_pending(&self, store_id: u64) -> bool {
        self.pending_stores.borrow().contains(&store_id)
    }

    pub(in crate::redis) async fn wait_for_store(&self, store_id: u64) {
        let _ = self.pending_stores.subscribe().wait_for(|ids| !ids.contains(&store_id)).await;
    }

    pub(in crate::redis) fn get_flush_point(&self) -> FlushPoint {
        FlushPoint {
            write_count: OUTBOX.get_enqueued_count(),
            store_count: self.next_store_id.load(Relaxed),
        }
    }

    pub(in crate::redis) fn has_finished_stores(&self, point: FlushPoint) -> bool {
        self.pending_stores.borrow().first().is_none_or(|id| *id >= point.store_count)
    }

    pub(in crate::redis) fn count_unacknowledged_writes(&self, point: FlushPoint) -> u64 {
        point.write_count.saturating_sub(self.status.borrow().acknowledged_count)
    }

    /// Waits for the stores before `point`, and then for every queued write: a store can queue one.
    pub(in crate::redis) async fn flush(&self, point: FlushPoint) -> RedisResult<()> {
        let mut pending_stores = self.pending_stores.subscribe();
        let _ = pending_stores
            .wait_for(|ids| ids.first().is_none_or(|id| *id >= point.store_count))
            .await
            .map(drop);
        let point = self.get_flush_point();
        if self.count_unacknowledged_writes(point) > 0 {
            self.wait_for_flushed_session(point.write_count, self.config.get_background_timeout())
                .await?;
        }
        Ok(())
    }

    pub(in crate::redis) fn set_acknowledged_count(&self, write_count: u64) {
        self.status.send_modify(|status| status.acknowledged_count = write_count);
    }

    pub(in crate::redis) fn set_up(&self, session: &Arc<Session>) {
        self.status.send_modify(|status| {
            status.session = Some(Arc::clone(session));
            self.set_state(status, LinkState::Up);
        });
    }

    pub(in crate::redis) fn set_down(&self) {
        self.status.send_modify(|status| {
            status.session = None;
            self.set_state(status, LinkState::Down);
        });
        self.lease_notifiers.iter().for_each(Notify::notify_waiters);
    }

    pub(in crate::redis) fn set_subscription(&self, subscription: Option<Arc<Subscription>>) {
        self.status.send_modify(|status| status.subscription = subscription);
    }

    fn set_state(&self, status: &mut Status, state: LinkState) {
        status.state = state;
        self.is_usable.store(matches!(state, LinkState::Connecting | LinkState::Up), SeqCst);
    }

    /// Makes calls skip Redis until a heartbeat returns within `deadline`.
    fn mark_slow(&self) {
        let has_changed = self.status.send_if_modified(|status| {
            let was_usable = self.is_usable();
            if was_usable {
                self.set_state(status, LinkState::Slow);
            }
            was_usable
        });
        if has_changed && self.slow_log_limiter.try_acquire(clock::now()) {
            let deadline = self.config.deadline;
            tracing::warn!(?deadline, "Redis did not reply within `deadline`; loading locally");
        }
    }
}
