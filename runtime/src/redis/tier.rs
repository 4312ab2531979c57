//! The Redis implementations of [`RemoteTier`] and [`TagPublisher`].

use std::sync::{Arc, Weak};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::state::SharedConnection;
use super::dependencies::{self, publish_write};
use super::key_index::{IndexedKey, KeyIndex, RegisteredKey};
use super::outbox::{InsertCommand, WriteCommand};
use super::protocol::keyspace::{Digest, EntryKeys, InvalidationTarget, is_valid_name};
use super::read::RedisRead;
use super::serializer::CacheSerializer;
use super::subscriber;
use crate::invalidation::{Dependent, InvalidationKind};
use crate::remote::{
    Delivery, InvalidationListener, KeyRegistration, RemoteRead, RemoteRequest, RemoteTags,
    RemoteTier, RemoteTierConfig, RemoteTiming, TagPublisher,
};
use crate::stats::Stats;
use crate::types::{ErasedKey, ErasedResult, Key, Value};

/// Returns the configuration of a distributed cache with key type `K` and value type `T`.
pub(crate) const fn create_tier_config<K, T>(name: &'static str) -> RemoteTierConfig
where
    K: Key + Serialize + DeserializeOwned,
    T: Value + PartialEq + Serialize + DeserializeOwned,
{
    assert!(
        is_valid_name(name),
        "a distributed cache's name is part of its Redis keys; use letters, digits, `-`, `_` and `.`"
    );
    RemoteTierConfig {
        name,
        version: 1,
        create_tier: |config, listener| {
            RedisTier::create(config, CacheSerializer::new::<K, T>(config.name), listener)
        },
    }
}

struct RedisTier {
    config: RemoteTierConfig,
    serializer: Arc<CacheSerializer>,
    key_index: Arc<KeyIndex>,
}

impl RedisTier {
    fn create(
        config: RemoteTierConfig,
        serializer: CacheSerializer,
        listener: Weak<dyn InvalidationListener>,
    ) -> Arc<dyn RemoteTier> {
        let key_index = Arc::default();
        subscriber::register_cache(config.name, listener, Arc::downgrade(&key_index));
        Arc::new(Self { config, serializer: Arc::new(serializer), key_index })
    }

    fn build_entry_keys(&self, digest: Digest, tags: RemoteTags<'_>) -> EntryKeys {
        // An entry with unknown tags is stored with none, which no reader that has tags accepts.
        let tag_ids = if tags.has_wildcard { &[] } else { tags.ids };
        let target = InvalidationTarget::for_key(self.config.name, digest);
        EntryKeys::new(target, self.config.version, tag_ids)
    }
}

impl RemoteTier for RedisTier {
    fn register_key(&self, key: &ErasedKey) -> KeyRegistration {
        let digest = self.serializer.compute_digest(key);
        let indexed_key = IndexedKey::new(self.config.name, key.clone(), digest.is_some());
        self.key_index.intern(digest.unwrap_or_else(|| Digest(rand::random())), || indexed_key)
    }

    fn get_any_key_source(&self) -> u64 {
        dependencies::hash_any_key(self.config.name)
    }

    fn start_read(&self, request: RemoteRequest<'_>) -> Option<Box<dyn RemoteRead + '_>> {
        let counters = self.serializer.get_counters();
        let Some(connection) = SharedConnection::get() else {
            counters.warn_not_installed();
            return None;
        };
        let key = Arc::clone(request.registration).downcast::<RegisteredKey>().ok()?;
        if !key.get_value().has_stable_digest {
            counters.record_unshared_value("its key does not decode to an equal key");
            return None;
        }
        let entry_keys = self.build_entry_keys(*key.get_key(), request.tags);
        Some(Box::new(RedisRead::new(connection, &self.serializer, key, entry_keys, &request)))
    }

    fn publish_insert(
        &self,
        key: &ErasedKey,
        tags: RemoteTags<'_>,
        dependent: Option<&Arc<Dependent>>,
        result: &ErasedResult,
        timing: RemoteTiming,
    ) -> Delivery {
        let Some(connection) = SharedConnection::get() else {
            return self.publish_invalidation(InvalidationKind::Invalidate, Some(key));
        };
        let digest = self.serializer.compute_digest(key);
        let entry = self.serializer.encode_entry(result, timing, connection.config.max_value_size);
        let targets = dependent.map_or(Ok(Vec::new()), dependencies::list_targets);
        let (Some(digest), Some(entry), Ok(dependency_targets)) = (digest, entry, targets) else {
            return self.publish_invalidation(InvalidationKind::Invalidate, Some(key));
        };
        let entry_keys = self.build_entry_keys(digest, tags);
        publish_write(WriteCommand::Insert(Box::new(InsertCommand {
            entry_keys,
            entry,
            dependency_targets,
        })))
    }

    /// A key that has no digest is invalidated together with the whole cache.
    fn publish_invalidation(&self, kind: InvalidationKind, key: Option<&ErasedKey>) -> Delivery {
        let digest = key.and_then(|key| self.serializer.compute_digest(key));
        let target = InvalidationTarget { cache_name: self.config.name, digest };
        publish_write(WriteCommand::Remove(kind, target))
    }

    fn add_stats(&self, stats: &mut Stats) {
        let link_state = SharedConnection::get_link_state();
        stats.redis = Some(self.serializer.get_counters().get_snapshot(link_state));
    }
}

/// Exists before `install`, so that a tag's invalidation is retained until then.
pub(crate) struct RedisTagPublisher;

impl TagPublisher for RedisTagPublisher {
    fn publish_invalidation(&self, kind: InvalidationKind, tag_name: &str) -> Delivery {
        publish_write(WriteCommand::Remove(kind, InvalidationTarget::for_tag(tag_name)))
    }

    fn flush(&self) -> Delivery {
        let Some(connection) = SharedConnection::get() else { return Delivery::local() };
        let flushed = connection.runtime.spawn(connection.flush(connection.get_flush_point()));
        Delivery::from_acknowledgement(async {
            match flushed.await {
                Ok(Ok(())) => Ok(()),
                _ => Err(crate::types::Error::Undelivered),
            }
        })
    }
}
