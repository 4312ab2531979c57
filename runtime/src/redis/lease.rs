//! A key's lease: acquisition, renewal, storing the loaded value, and release.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{FromRedisValue, RedisResult};
use sync_wrapper::SyncWrapper;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::connection::session::Session;
use super::connection::state::{PendingStore, SharedConnection};
use super::dependencies::{self, LoadDependencies, publish_write};
use super::outbox::{OUTBOX, WriteCommand};
use super::protocol::codec::EncodedEntry;
use super::protocol::entry::ValidityField;
use super::protocol::keyspace::{EntryKeys, Fingerprint, InvalidationTarget, Token};
use super::protocol::message::MessageKind;
use super::protocol::scripts::{
    ACQUIRE_LEASE, RELEASE_LEASE, RENEW_LEASE, STORE_AND_RELEASE_LEASE, Script, ScriptArguments,
};
use super::stats::Counters;
use crate::invalidation::{InvalidationKind, invalidate_remote_dependents};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeaseMode {
    /// Acquires the lease only if no value is stored, other than the one with `excluded_token`.
    IfMissing { excluded_token: Option<Token> },
    /// Acquires the lease even if another process holds it. Its store invalidates all other copies.
    Force,
}

pub(super) enum LeaseReply {
    /// A value is stored, and should be read.
    Stored,
    /// The key held data that this library did not write. The script has removed it.
    Corrupt,
    Held {
        holder: Token,
        remaining_ttl: Duration,
    },
    Acquired(LeaseHandle),
}

/// Tries to acquire the lease, once Redis has this process's earlier writes.
///
/// # Cancel safety
///
/// A lease that is acquired after the caller has left is released.
pub(super) async fn acquire_lease(
    connection: &'static SharedConnection,
    entry_keys: EntryKeys,
    counters: Arc<Counters>,
    mode: LeaseMode,
    expires_at: Instant,
) -> RedisResult<LeaseReply> {
    let write_count = OUTBOX.get_enqueued_count();
    let request = async move {
        let session =
            connection.wait_for_flushed_session(write_count, connection.config.deadline).await?;
        let keys = entry_keys.format_keys(&connection.keyspace);
        let fingerprint = session.compute_fingerprint(&keys);
        let lease = LeaseIdentity { connection, entry_keys, keys, token: Token::random() };
        LeaseGuard { lease: Arc::new(lease), counters, fingerprint, mode, is_armed: true }
            .acquire(&session)
            .await
    };
    let task = connection.runtime.spawn(connection.run_foreground_request(expires_at, request));
    task.await.map_err(std::io::Error::other)?
}

/// An acquired lease. A background task renews it until this handle is used or dropped.
pub(super) struct LeaseHandle {
    pub(super) token: Token,
    target: InvalidationTarget<'static>,
    mode: LeaseMode,
    store_sender: oneshot::Sender<StoreRequest>,
}

pub(super) struct StoreRequest {
    /// `None` for a result that cannot be shared, which still removes the older value.
    pub(super) entry: Option<EncodedEntry>,
    pub(super) dependencies: Option<LoadDependencies>,
    /// Called if the lease was revoked or taken over.
    pub(super) on_rejected: SyncWrapper<Box<dyn FnOnce() + Send>>,
    pub(super) pending_store: PendingStore,
    /// Keeps the key indexed, so that a later read finds this store and waits for it.
    pub(super) _key_registration: Arc<dyn Send + Sync>,
}

impl LeaseHandle {
    pub(super) fn store_in_background(self, request: StoreRequest) {
        if let Some(dependencies) = &request.dependencies {
            dependencies::remove_on_local_change(&dependencies.dependent, self.target);
        }
        let _ = self.store_sender.send(request);
        if self.mode == LeaseMode::Force {
            invalidate_remote_dependents(
                &[dependencies::hash_target(self.target)],
                InvalidationKind::Expire,
            );
        }
    }
}

/// One attempt to hold a lease. Each has its own token, so that a delayed command cannot restore a
/// revoked lease.
struct LeaseIdentity {
    connection: &'static SharedConnection,
    entry_keys: EntryKeys,
    keys: Vec<String>,
    token: Token,
}

impl LeaseIdentity {
    fn build_arguments(&self) -> ScriptArguments<'_> {
        let ttl = self.connection.config.lease;
        ScriptArguments {
            ttl,
            ..ScriptArguments::for_entry(&self.keys, self.entry_keys.version, self.token)
        }
    }

    /// Runs `script` once Redis has this process's first `write_count` writes.
    async fn run_script<T: FromRedisValue>(
        &self,
        script: &Script,
        arguments: ScriptArguments<'_>,
        write_count: u64,
    ) -> RedisResult<T> {
        let timeout = self.connection.config.get_background_timeout();
        let session = self.connection.wait_for_flushed_session(write_count, timeout).await?;
        session.run_script(script, arguments, timeout).await
    }

    async fn release(&self) -> RedisResult<()> {
        let Some(session) = self.connection.get_session() else { return Ok(()) };
        // Sent as source, so that it takes effect even if no reply is ever read.
        let command =
            RELEASE_LEASE.build_eval(ScriptArguments { tag_keys: &[], ..self.build_arguments() });
        if session
            .run_command(&self.keys[0], command, self.connection.config.get_background_timeout())
            .await?
        {
            self.wake_waiters().await;
        }
        Ok(())
    }

    /// The message is not published by the script, which in some Clusters cannot reach the channel's
    /// slot. If it is lost, the waiters find the result at their next poll.
    async fn wake_waiters(&self) {
        let (connection, channel) = (self.connection, &self.connection.keyspace.channel);
        let Some(session) = connection.get_session() else { return };
        let message = connection.create_message(MessageKind::LeaseReleased, self.entry_keys.target);
        let command = redis::cmd("PUBLISH").arg(channel).arg(message.to_string()).take();
        let _ = session
            .run_command::<()>(channel, command, connection.config.get_background_timeout())
            .await;
    }
}

/// A token that may hold the lease. Dropping it while armed releases the lease.
struct LeaseGuard {
    lease: Arc<LeaseIdentity>,
    counters: Arc<Counters>,
    /// Taken before the acquisition, so that a server's restart during the load invalidates the value.
    fingerprint: Fingerprint,
    mode: LeaseMode,
    is_armed: bool,
}

impl LeaseGuard {
    async fn acquire(mut self, session: &Session) -> RedisResult<LeaseReply> {
        let (excluded_token, is_forced) = match self.mode {
            LeaseMode::IfMissing { excluded_token } => (excluded_token, b"0"),
            LeaseMode::Force => (None, b"1"),
        };
        let excluded_token = excluded_token.map(|token| token.to_string()).unwrap_or_default();
        let arguments = ScriptArguments {
            extra_arguments: &[excluded_token.as_bytes(), is_forced],
            ..self.lease.build_arguments()
        };
        let (outcome, token, remaining_ms): (String, String, u64) = session
            .run_script(&ACQUIRE_LEASE, arguments, self.lease.connection.config.deadline)
            .await?;
        self.is_armed = outcome == "acquired";
        Ok(match (outcome.as_str(), Token::parse(&token)) {
            ("acquired", _) => LeaseReply::Acquired(self.start_renewal()),
            ("stored", _) => LeaseReply::Stored,
            ("held", Some(holder)) => {
                LeaseReply::Held { holder, remaining_ttl: Duration::from_millis(remaining_ms) }
            }
            _ => LeaseReply::Corrupt,
        })
    }

    fn start_renewal(self) -> LeaseHandle {
        let (token, (store_sender, store_receiver)) = (self.lease.token, oneshot::channel());
        let (target, mode) = (self.lease.entry_keys.target, self.mode);
        tokio::spawn(self.renew_until_stored(store_receiver));
        LeaseHandle { token, target, mode, store_sender }
    }

    async fn renew_until_stored(self, mut store_receiver: oneshot::Receiver<StoreRequest>) {
        loop {
            match timeout(self.lease.connection.config.lease / 3, &mut store_receiver).await {
                Ok(Ok(request)) => return Box::pin(self.store_entry(request)).await,
                Ok(Err(_handle_dropped)) => return,
                // The store script detects a revoked lease.
                Err(_) => {
                    let renewal =
                        self.lease.run_script::<()>(&RENEW_LEASE, self.lease.build_arguments(), 0);
                    if let Err(error) = Box::pin(renewal).await {
                        self.counters.record_error(&error);
                    }
                }
            }
        }
    }

    /// Returns whether the lease was still valid, and whether a process waits for it.
    async fn send_entry(&self, request: &StoreRequest) -> RedisResult<(bool, bool)> {
        let (connection, mut dependency_text) = (self.lease.connection, Some(String::new()));
        if let (Some(entry), Some(dependencies)) = (&request.entry, &request.dependencies) {
            // Under `refresh`, each nested store is followed by the deletion of its dependency token.
            if self.mode == LeaseMode::Force {
                connection.flush(request.pending_store.get_preceding_point()).await?;
            }
            dependency_text = dependencies.confirm_sources(connection, entry.key_ttl).await?;
        }
        let entry = request.entry.as_ref().filter(|_| dependency_text.is_some());
        let dependency_text = &dependency_text.unwrap_or_default();
        let validity = ValidityField {
            token: self.lease.token,
            fingerprint: self.fingerprint,
            dependency_text,
        };
        let (bytes, validity_text) =
            (entry.map_or(&[][..], |entry| &entry.bytes), validity.format());
        let arguments = ScriptArguments {
            ttl: entry.map_or(connection.config.lease, |entry| entry.key_ttl),
            extra_arguments: &[
                bytes,
                validity_text.as_bytes(),
                validity.get_dependency_marker().as_bytes(),
            ],
            ..self.lease.build_arguments()
        };
        self.lease
            .run_script(&STORE_AND_RELEASE_LEASE, arguments, request.pending_store.write_count)
            .await
    }

    async fn store_entry(mut self, request: StoreRequest) {
        let (target, is_forced) = (self.lease.entry_keys.target, self.mode == LeaseMode::Force);
        let (is_accepted, has_waiter) = match self.send_entry(&request).await {
            Ok(reply) => reply,
            Err(error) => {
                if is_forced {
                    publish_write(WriteCommand::Remove(InvalidationKind::Invalidate, target));
                }
                return self.counters.record_error(&error);
            }
        };
        self.is_armed = false;
        match (is_accepted, is_forced) {
            // An invalidation message also wakes the lease waiters.
            (true, true) => {
                return drop(SharedConnection::enqueue_write(WriteCommand::Announce(target)));
            }
            (true, false) => {}
            (false, _) => request.on_rejected.into_inner()(),
        }
        if has_waiter {
            self.lease.wake_waiters().await;
        }
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        if self.is_armed {
            let lease = Arc::clone(&self.lease);
            // If the release fails, the lease expires.
            self.lease.connection.runtime.spawn(async move { lease.release().await });
        }
    }
}
