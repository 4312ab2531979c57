//! One load's requests to Redis: it reads the entry, acquires the lease if there is no usable one,
//! and waits for another holder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::RedisResult;
use tokio::sync::futures::Notified;
use tokio::time::timeout;

use super::connection::progress::TOTAL_PROGRESS;
use super::connection::state::{PendingStore, SharedConnection};
use super::connection::subscription::Subscription;
use super::dependencies::{self, LoadDependencies, publish_write};
use super::key_index::RegisteredKey;
use super::lease::{self, LeaseHandle, LeaseMode, LeaseReply, StoreRequest};
use super::outbox::WriteCommand;
use super::protocol::codec::CodecError;
use super::protocol::keyspace::{EntryKeys, Token};
use super::reader::{self, ReadReply};
use super::serializer::CacheSerializer;
use super::subscriber;
use crate::invalidation::{Dependent, InvalidationKind};
use crate::remote::{
    LEASE_POLL_INTERVAL, Lease, ReadMode, RemoteEntry, RemoteRead, RemoteReply, RemoteRequest,
    RemoteTiming,
};
use crate::support::task::BoxFuture;
use crate::types::{CachedResult, ErasedResult};

/// The maximum number of unusable values and failed lease holders for one load. Without a limit,
/// processes would queue one behind another for a load that keeps failing.
const MAX_ATTEMPTS: usize = 3;

/// The maximum number of times in a row that a read finds no value and the lease script finds one.
const MAX_REREADS: usize = 4;

/// The minimum lifetime of a stored result, so that lease waiters can read one whose TTL is zero.
const MIN_KEY_TTL: Duration = Duration::from_secs(1);

pub(super) struct RedisRead<'a> {
    connection: &'static SharedConnection,
    serializer: &'a Arc<CacheSerializer>,
    key: Arc<RegisteredKey>,
    entry_keys: EntryKeys,
    mode: LeaseMode,
    /// False if the stored value is probably the excluded one, so the lease script runs first.
    expects_new_value: bool,
    accepts_none: bool,
    accepts_not_found: bool,
    last_holder: Option<Token>,
    /// The release message of `last_holder`, and the longest time to wait for it.
    pending_release: Option<(Notified<'static>, Duration)>,
    failed_attempt_count: usize,
    started_at: Instant,
}

impl<'a> RedisRead<'a> {
    pub(super) fn new(
        connection: &'static SharedConnection,
        serializer: &'a Arc<CacheSerializer>,
        key: Arc<RegisteredKey>,
        entry_keys: EntryKeys,
        request: &RemoteRequest<'_>,
    ) -> Self {
        let mode = match request.mode {
            ReadMode::AnyValue => LeaseMode::IfMissing { excluded_token: None },
            ReadMode::NewerThanLocal => {
                LeaseMode::IfMissing { excluded_token: key.get_value().get_local_value_token() }
            }
            ReadMode::ForceLease => LeaseMode::Force,
        };
        Self {
            connection,
            serializer,
            key,
            entry_keys,
            mode,
            expects_new_value: request.mode == ReadMode::AnyValue,
            accepts_none: request.accepts_none,
            accepts_not_found: request.accepts_not_found,
            last_holder: None,
            pending_release: None,
            failed_attempt_count: 0,
            started_at: Instant::now(),
        }
    }

    /// The steps that a plain hit skips are boxed, which keeps this future small.
    async fn read_or_acquire(&mut self) -> RedisResult<RemoteReply> {
        let expires_at = self.connection.config.get_request_expiry();
        for _ in 0..MAX_REREADS {
            if !self.connection.is_usable() {
                break;
            }
            let store_id = self.key.get_value().get_last_store_id();
            if store_id != 0 && self.connection.is_store_pending(store_id) {
                Box::pin(self.wait_for_own_store(store_id, expires_at)).await?;
            }
            if std::mem::take(&mut self.expects_new_value)
                && let Some(entry) = self.read_usable_entry(expires_at).await?
            {
                return Ok(RemoteReply::Hit(entry));
            }
            if self.failed_attempt_count >= MAX_ATTEMPTS {
                break;
            }
            if let Some(reply) = Box::pin(self.acquire_lease(expires_at)).await? {
                return Ok(reply);
            }
        }
        Ok(RemoteReply::Unavailable)
    }

    async fn wait_for_own_store(&self, store_id: u64, expires_at: Instant) -> RedisResult<()> {
        let connection = self.connection;
        let store = TOTAL_PROGRESS.run_until_silent(connection.config.deadline, async move {
            connection.wait_for_store(store_id).await;
            Ok(())
        });
        let task = connection.runtime.spawn(connection.run_foreground_request(expires_at, store));
        task.await.map_err(std::io::Error::other)?
    }

    /// Excludes the value that it finds from later requests, whether or not that value is usable.
    async fn read_usable_entry(&mut self, expires_at: Instant) -> RedisResult<Option<RemoteEntry>> {
        let (entry_keys, expected_size) =
            (self.entry_keys.clone(), self.serializer.get_expected_value_size());
        let value = match reader::read_entry(self.connection, entry_keys, expected_size, expires_at)
            .await?
        {
            ReadReply::Missing => return Ok(None),
            ReadReply::Unreliable(token) => {
                self.exclude_token(token);
                return Ok(None);
            }
            ReadReply::Found(value) => value,
        };
        if !self.exclude_token(value.token) {
            return Ok(None);
        }
        let mut dependent = None;
        if let Some(text) = value.dependency_text {
            dependent =
                Box::pin(dependencies::check_recorded_tokens(self.connection, text, expires_at))
                    .await?;
            if dependent.is_none() {
                return Ok(None);
            }
        }
        let counters = self.serializer.get_counters();
        match self.serializer.decode_entry(&value.bytes) {
            Ok(envelope) if self.can_return(&envelope.result) => {
                self.key.get_value().set_local_value_token(value.token);
                return Ok(Some(RemoteEntry {
                    result: envelope.result,
                    ttl: envelope.ttl,
                    load_duration: envelope.load_duration,
                    age: value.age + value.read_at.elapsed(),
                    was_awaited: self.last_holder == Some(value.token),
                    dependent,
                }));
            }
            Ok(_) => counters.record_decode_failure(
                "it is a \"not found\" result that the function cannot return",
            ),
            Err(cause) => counters.record_decode_failure(cause),
        }
        Ok(None)
    }

    /// Returns false if `token` was excluded already.
    fn exclude_token(&mut self, token: Token) -> bool {
        let mode = LeaseMode::IfMissing { excluded_token: Some(token) };
        let is_new = std::mem::replace(&mut self.mode, mode) != mode;
        self.failed_attempt_count += usize::from(is_new);
        is_new
    }

    /// Returns `None` if the caller should try again.
    async fn acquire_lease(&mut self, expires_at: Instant) -> RedisResult<Option<RemoteReply>> {
        let counters = self.serializer.get_counters();
        // Created before the request, so that it catches a message that overtakes the reply.
        let released = self.connection.get_lease_notifier(*self.key.get_key()).notified();
        let entry_keys = self.entry_keys.clone();
        match lease::acquire_lease(
            self.connection,
            entry_keys,
            Arc::clone(counters),
            self.mode,
            expires_at,
        )
        .await?
        {
            LeaseReply::Acquired(handle) => {
                counters.misses.increment();
                let (serializer, key) = (Arc::clone(self.serializer), Arc::clone(&self.key));
                let subscription = self
                    .connection
                    .get_subscription()
                    .filter(|_| !subscriber::is_resynchronizing());
                let lease = RedisLease {
                    handle,
                    connection: self.connection,
                    serializer,
                    key,
                    subscription,
                    pending_store: None,
                };
                return Ok(Some(RemoteReply::LeaseAcquired(Box::new(lease))));
            }
            LeaseReply::Held { holder, remaining_ttl } => {
                match self.last_holder.replace(holder) {
                    None => counters.lease_waits.increment(),
                    Some(previous) if previous != holder => self.failed_attempt_count += 1,
                    Some(_) => {}
                }
                if self.failed_attempt_count >= MAX_ATTEMPTS {
                    return Ok(Some(RemoteReply::Unavailable));
                }
                self.pending_release = Some((released, remaining_ttl.min(LEASE_POLL_INTERVAL)));
                return Ok(Some(RemoteReply::LeaseHeld));
            }
            LeaseReply::Stored => self.expects_new_value = true,
            LeaseReply::Corrupt => {
                self.failed_attempt_count += 1;
                counters.record_decode_failure(CodecError::Malformed);
            }
        }
        Ok(None)
    }

    fn can_return(&self, result: &ErasedResult) -> bool {
        match result {
            CachedResult::None => self.accepts_none,
            CachedResult::NotFound => self.accepts_not_found,
            _ => true,
        }
    }
}

impl RemoteRead for RedisRead<'_> {
    fn get_or_acquire_lease(&mut self) -> BoxFuture<'_, RemoteReply> {
        Box::pin(async move {
            let reply = self.read_or_acquire().await.unwrap_or_else(|error| {
                self.serializer.get_counters().record_error(&error);
                RemoteReply::Unavailable
            });
            // A `refresh` that cannot replace the stored value removes it instead.
            if self.mode == LeaseMode::Force && matches!(reply, RemoteReply::Unavailable) {
                publish_write(WriteCommand::Remove(
                    InvalidationKind::Invalidate,
                    self.entry_keys.target,
                ));
            }
            reply
        })
    }

    fn wait_for_release(&mut self, max_total_wait: Duration) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let remaining_wait = max_total_wait.saturating_sub(self.started_at.elapsed());
            let Some((released, max_wait)) = self.pending_release.take() else { return true };
            if remaining_wait.is_zero() {
                return false;
            }
            // The timer runs on the connection's runtime, because the caller's clock may be paused.
            let wait = async move { timeout(max_wait.min(remaining_wait), released).await.is_ok() };
            self.expects_new_value = self.connection.runtime.spawn(wait).await.unwrap_or(false);
            true
        })
    }

    fn record_hit(&self) {
        self.serializer.get_counters().hits.increment();
    }
}

struct RedisLease {
    handle: LeaseHandle,
    connection: &'static SharedConnection,
    serializer: Arc<CacheSerializer>,
    key: Arc<RegisteredKey>,
    /// See [`LoadDependencies::subscription`].
    subscription: Option<Arc<Subscription>>,
    pending_store: Option<PendingStore>,
}

impl RedisLease {
    fn create_pending_store(&self) -> PendingStore {
        let pending_store = self.connection.begin_store();
        self.key.get_value().set_last_store_id(pending_store.id);
        pending_store
    }
}

impl Lease for RedisLease {
    fn begin_store(&mut self) {
        self.pending_store = Some(self.create_pending_store());
    }

    fn store_entry(
        mut self: Box<Self>,
        result: &ErasedResult,
        timing: RemoteTiming,
        dependent: Option<Arc<Dependent>>,
        on_rejected: Box<dyn FnOnce() + Send>,
    ) {
        let pending_store =
            self.pending_store.take().unwrap_or_else(|| self.create_pending_store());
        self.key.get_value().set_local_value_token(self.handle.token);
        let timing = RemoteTiming { key_ttl: timing.key_ttl.max(MIN_KEY_TTL), ..timing };
        let mut entry =
            self.serializer.encode_entry(result, timing, self.connection.config.max_value_size);
        let mut dependencies = None;
        if let Some(dependent) = dependent.filter(|_| entry.is_some()) {
            match dependencies::list_targets(&dependent) {
                Ok(targets) => {
                    dependencies = Some(LoadDependencies {
                        dependent,
                        targets,
                        subscription: self.subscription,
                    })
                }
                Err(cause) => {
                    self.serializer.get_counters().record_unshared_value(cause);
                    entry = None;
                }
            }
        }
        let on_rejected = on_rejected.into();
        self.handle.store_in_background(StoreRequest {
            entry,
            dependencies,
            on_rejected,
            pending_store,
            _key_registration: self.key,
        });
    }
}
