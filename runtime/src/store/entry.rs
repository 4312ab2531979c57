//! One stored result: its metadata, its key and its value, in one allocation.

use std::any::{Any, TypeId};
use std::borrow::Cow;

use super::EntryMetadata;
use crate::invalidation::InvalidationLog;
use crate::policy::EntryTiming;
use crate::types::{
    CachedResult, ErasedKey, ErasedResult, Key, Value, downcast_result, downcast_value,
    erase_result,
};

pub(crate) struct Entry<C: ?Sized = dyn ErasedKeyValue> {
    metadata: EntryMetadata,
    contents: C,
}

pub(crate) struct KeyValue<K, T> {
    key: K,
    result: CachedResult<T>,
}

/// A [`KeyValue`], for code that does not know its types.
pub(crate) trait ErasedKeyValue: Any + Send + Sync {
    fn has_key(&self, key: &ErasedKey) -> bool;
    fn is_value(&self) -> bool;
    fn clone_result(&self) -> ErasedResult;
    fn needs_drop(&self) -> bool;
}

impl<K: Key, T: Value> ErasedKeyValue for KeyValue<K, T> {
    fn has_key(&self, key: &ErasedKey) -> bool {
        key.try_downcast() == Some(&self.key)
    }

    fn is_value(&self) -> bool {
        self.result.get_value().is_some()
    }

    fn clone_result(&self) -> ErasedResult {
        erase_result(self.result.clone())
    }

    fn needs_drop(&self) -> bool {
        std::mem::needs_drop::<(K, T)>() || matches!(self.result, CachedResult::Error(_))
    }
}

impl<C: ?Sized> Entry<C> {
    #[inline]
    pub(crate) fn get_metadata(&self) -> &EntryMetadata {
        &self.metadata
    }

    pub(super) fn get_metadata_mut(&mut self) -> &mut EntryMetadata {
        &mut self.metadata
    }
}

impl<K: Key, T: Value> Entry<KeyValue<K, T>> {
    pub(super) fn create_boxed(
        metadata: EntryMetadata,
        key: &ErasedKey,
        result: Cow<'_, ErasedResult>,
    ) -> Box<Entry> {
        let result = match result {
            Cow::Borrowed(result) => {
                result.as_ref().map(|value| downcast_value::<T>(value).clone())
            }
            Cow::Owned(result) => downcast_result(result),
        };
        Box::new(Entry {
            metadata,
            contents: KeyValue { key: key.downcast::<K>().clone(), result },
        })
    }

    pub(super) fn into_parts(self) -> (EntryMetadata, K, CachedResult<T>) {
        (self.metadata, self.contents.key, self.contents.result)
    }

    #[inline]
    pub(super) fn get_key(&self) -> &K {
        &self.contents.key
    }

    #[inline]
    pub(crate) fn get_result(&self) -> &CachedResult<T> {
        &self.contents.result
    }
}

impl Entry {
    pub(super) fn get_contents_type(&self) -> TypeId {
        (&self.contents as &dyn Any).type_id()
    }

    pub(super) fn has_key(&self, key: &ErasedKey) -> bool {
        self.contents.has_key(key)
    }

    /// Returns false for a negative entry.
    pub(crate) fn is_value(&self) -> bool {
        self.contents.is_value()
    }

    pub(crate) fn clone_result(&self) -> ErasedResult {
        self.contents.clone_result()
    }

    /// Whether dropping the entry frees more than its own allocation.
    pub(super) fn owns_resources(&self) -> bool {
        self.metadata.has_extension() || self.contents.needs_drop()
    }

    /// Returns `None` if the entry has been invalidated, or is idle.
    pub(crate) fn get_timing(&self, cache_log: &InvalidationLog) -> Option<EntryTiming> {
        self.metadata.get_timing(cache_log, !self.is_value())
    }
}
