//! Dependencies between nested caches, across processes.
//!
//! Each tag, distributed key and distributed cache that an entry was derived from has a *dependency
//! token*. An invalidation deletes that token and publishes its message in one atomic step. The entry
//! records the tokens, and is valid while they are unchanged.
//!
//! # Invariants
//! - The writer reads the tokens, then waits until every earlier message has been applied, and only
//!   then checks that nothing it read has changed. So an invalidation either fails that check or
//!   deletes a recorded token, even if the load read a copy that had not received the message yet.
//! - A reader adds its edges before it checks the tokens. So an invalidation either fails that check or
//!   reaches the reader's copy.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use redis::{Cmd, RedisResult, Value};

use super::connection::session::Session;
use super::connection::state::SharedConnection;
use super::connection::subscription::Subscription;
use super::key_index::RegisteredKey;
use super::outbox::{OUTBOX, WriteCommand};
use super::protocol::entry::DependencyTokens;
use super::protocol::keyspace::{Digest, Fingerprint, InvalidationTarget, TAG_PREFIX, Token};
use crate::invalidation::{Dependent, InvalidationKind, invalidate_remote_dependents};
use crate::remote::{Delivery, LocalWriteGuard};

/// The maximum number of sources of a shared entry. Each costs every reader one `GET`.
const MAX_DEPENDENCIES: usize = 4_096;

/// How often, a millisecond apart, a store looks for a time at which no local write is in progress.
const MAX_LOCAL_WRITE_POLLS: usize = 100;

/// What an entry was derived from, each as the text of an [`InvalidationTarget`].
pub(super) type DependencyTargets = Vec<String>;

/// The remote handle of a dependent that was copied from Redis.
struct CopiedTargets(DependencyTargets);

pub(super) fn hash_target(target: InvalidationTarget<'_>) -> u64 {
    FixedState::default().hash_one(target)
}

/// Returns the source that every key of a cache belongs to.
pub(super) fn hash_any_key(cache_name: &str) -> u64 {
    !hash_target(InvalidationTarget::for_all(cache_name))
}

/// Queues a write, and applies it to the entries that were copied with a dependency on its target.
pub(super) fn publish_write(command: WriteCommand) -> Delivery {
    let (target, kind) = command.get_removal();
    let delivery = SharedConnection::enqueue_write(command);
    invalidate_remote_dependents(&[hash_target(target)], kind);
    delivery
}

/// Returns every source of `dependent` that another process can invalidate, or why there is no such list.
pub(super) fn list_targets(dependent: &Arc<Dependent>) -> Result<DependencyTargets, &'static str> {
    let sources = dependent
        .list_remote_sources(MAX_DEPENDENCIES)
        .ok_or("it was built from more than 4,096 cached calls")?;
    let mut targets = HashSet::new();
    let mut add_target = |target: InvalidationTarget<'_>| {
        targets.extend(
            [target, InvalidationTarget::for_all(target.cache_name)]
                .map(|target| target.to_string()),
        );
    };
    for tag_id in sources.tag_ids {
        let tag_id = tag_id.ok_or("it was built from an inserted value whose tags are unknown")?;
        add_target(InvalidationTarget::for_key(TAG_PREFIX, Digest(tag_id)));
    }
    for handle in &sources.handles {
        if let Some(key) = handle.downcast_ref::<RegisteredKey>() {
            let digest = key.get_value().has_stable_digest.then(|| *key.get_key());
            add_target(InvalidationTarget { cache_name: key.get_value().cache_name, digest });
        } else if let Some(CopiedTargets(copied)) = handle.downcast_ref() {
            copied
                .iter()
                .filter_map(|text| InvalidationTarget::parse(text))
                .for_each(&mut add_target);
        }
    }
    if targets.len() > MAX_DEPENDENCIES {
        return Err("it was built from more than 4,096 cached calls");
    }
    Ok(targets.into_iter().collect())
}

/// Returns the text of the current tokens of `targets`, and makes each live for at least `ttl`.
pub(super) async fn get_or_create_tokens(
    connection: &SharedConnection,
    session: &Session,
    targets: &DependencyTargets,
    ttl: Duration,
) -> RedisResult<String> {
    if targets.is_empty() {
        return Ok(String::new());
    }
    let keyspace = &connection.keyspace;
    let targets = Vec::from_iter(targets.iter().filter_map(|text| InvalidationTarget::parse(text)));
    let keys = Vec::from_iter(targets.iter().map(|target| keyspace.format_dependency_key(*target)));
    let fingerprint = session.compute_fingerprint([&keyspace.channel]);
    let tokens = session
        .get_or_create_tokens(&keys, ttl, connection.config.get_background_timeout())
        .await?;
    let tokens = targets
        .into_iter()
        .zip(&tokens)
        .map(|(target, token)| Some((target, Token::parse(token)?)));
    let tokens = tokens
        .collect::<Option<_>>()
        .ok_or_else(|| io::Error::other("a dependency key holds data that is not a token"))?;
    Ok(DependencyTokens { fingerprint, tokens }.format())
}

/// The sources of a loaded value that is about to be stored.
pub(super) struct LoadDependencies {
    pub(super) dependent: Arc<Dependent>,
    pub(super) targets: DependencyTargets,
    /// The subscription when the load began, unless memory may have been missing messages then.
    pub(super) subscription: Option<Arc<Subscription>>,
}

impl LoadDependencies {
    /// Returns the text of the dependency tokens, or `None` if a source may have changed.
    pub(super) async fn confirm_sources(
        &self,
        connection: &SharedConnection,
        ttl: Duration,
    ) -> RedisResult<Option<String>> {
        if self.dependent.has_changed() || self.targets.is_empty() {
            return Ok((!self.dependent.has_changed()).then(String::new));
        }
        let Some(subscription) = &self.subscription else { return Ok(None) };
        let timeout = connection.config.get_background_timeout();
        let session =
            connection.wait_for_flushed_session(OUTBOX.get_enqueued_count(), timeout).await?;
        let text = get_or_create_tokens(connection, &session, &self.targets, ttl).await?;
        let is_current = connection
            .get_subscription()
            .is_some_and(|current| Arc::ptr_eq(&current, subscription));
        let is_synchronized = is_current
            && subscription.exchange_heartbeat(&session, timeout).await?
            && wait_for_local_writes().await;
        Ok((is_synchronized && !self.dependent.has_changed()).then_some(text))
    }
}

/// This process ignores its own messages, so a heartbeat does not show that it has applied those writes.
async fn wait_for_local_writes() -> bool {
    for _ in 0..MAX_LOCAL_WRITE_POLLS {
        if !LocalWriteGuard::is_any_active() {
            return true;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    false
}

/// Returns a dependent that invalidations of the recorded sources reach, or `None` if one has changed.
pub(super) async fn check_recorded_tokens(
    connection: &'static SharedConnection,
    dependency_text: String,
    expires_at: Instant,
) -> RedisResult<Option<Arc<Dependent>>> {
    let request = async move {
        let Some(recorded) = DependencyTokens::parse(&dependency_text) else { return Ok(None) };
        let dependent = Arc::<Dependent>::default();
        for (target, _) in &recorded.tokens {
            dependent.add_remote_edge(hash_target(*target));
        }
        let targets = recorded.tokens.iter().map(|(target, _)| target.to_string()).collect();
        dependent.add_remote_handle(Arc::new(CopiedTargets(targets)));

        let (keyspace, timeout) = (&connection.keyspace, connection.config.deadline);
        let session =
            connection.wait_for_flushed_session(OUTBOX.get_enqueued_count(), timeout).await?;
        let mut batch = session.create_batch(recorded.tokens.len());
        for (target, _) in &recorded.tokens {
            batch.push(&keyspace.channel, Cmd::get(keyspace.format_dependency_key(*target)));
        }
        for (reply, (_, token)) in
            session.run_batch(&batch, timeout).await?.into_iter().zip(&recorded.tokens)
        {
            let fingerprint = Fingerprint::default().add_incarnation(reply.node.get_incarnation());
            if reply.has_error_code("WRONGTYPE")
                || fingerprint != recorded.fingerprint
                || reply.value.extract_error()? != Value::BulkString(token.to_string().into_bytes())
            {
                return Ok(None);
            }
        }
        Ok(Some(dependent))
    };
    let task = connection.runtime.spawn(connection.run_foreground_request(expires_at, request));
    task.await.map_err(io::Error::other)?
}

/// Makes a change to a local cache that `dependent` read remove the entry `target` from Redis.
/// Otherwise this process would read the outdated entry back.
pub(super) fn remove_on_local_change(dependent: &Dependent, target: InvalidationTarget<'static>) {
    let remove_entry =
        move |kind: InvalidationKind| drop(publish_write(WriteCommand::Remove(kind, target)));
    dependent.set_local_change_listener(Arc::new(remove_entry));
}
