//! Encodes and decodes one cache's type-erased keys and values.
//!
//! Function pointers keep serde's bounds out of the rest of the library.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::codec::{self, CodecError, EncodedEntry, Envelope};
use super::protocol::keyspace::Digest;
use super::stats::Counters;
use crate::remote::RemoteTiming;
use crate::types::{
    CachedResult, ErasedKey, ErasedResult, ErasedValue, Key, Value, downcast_value, erase_result,
};

const MAX_KEY_TTL: Duration = Duration::from_hours(30 * 24);
const INITIAL_VALUE_SIZE: usize = 64 << 10;

pub(super) struct CacheSerializer {
    compute_digest: fn(&ErasedKey) -> Option<Digest>,
    encode: fn(&ErasedResult, RemoteTiming) -> Result<Vec<u8>, CodecError>,
    decode: fn(&[u8]) -> Result<Envelope<ErasedValue>, CodecError>,
    /// The size of the last value that was read, or a large one before the first.
    expected_value_size: AtomicUsize,
    counters: Arc<Counters>,
}

impl CacheSerializer {
    pub(super) fn new<K, T>(cache_name: &'static str) -> Self
    where
        K: Key + Serialize + DeserializeOwned,
        T: Value + PartialEq + Serialize + DeserializeOwned,
    {
        Self {
            compute_digest: |key| codec::compute_digest::<K>(key.downcast()),
            encode: |result, timing| {
                codec::encode(result.as_ref().map(downcast_value::<T>), timing)
            },
            decode: |bytes| {
                let Envelope { result, ttl, load_duration } = codec::decode::<T>(bytes)?;
                Ok(Envelope { result: erase_result(result), ttl, load_duration })
            },
            expected_value_size: AtomicUsize::new(INITIAL_VALUE_SIZE),
            counters: Arc::new(Counters::new(cache_name)),
        }
    }

    pub(super) fn get_counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    /// Returns `None` if the encoding of `key` does not identify it.
    pub(super) fn compute_digest(&self, key: &ErasedKey) -> Option<Digest> {
        catch_codec_panic(|| Ok((self.compute_digest)(key))).ok()?
    }

    /// Returns `None` if `result` must stay in this process.
    pub(super) fn encode_entry(
        &self,
        result: &ErasedResult,
        timing: RemoteTiming,
        max_value_size: usize,
    ) -> Option<EncodedEntry> {
        if matches!(result, CachedResult::Error(_)) {
            return None;
        }
        match catch_codec_panic(|| (self.encode)(result, timing)) {
            Ok(bytes) if bytes.len() <= max_value_size => {
                return Some(EncodedEntry { bytes, key_ttl: timing.key_ttl.min(MAX_KEY_TTL) });
            }
            Ok(bytes) => self.counters.record_unshared_value(format_args!(
                "its encoded size of {} bytes exceeds `max_value_size` ({max_value_size})",
                bytes.len()
            )),
            Err(cause) => self.counters.record_unshared_value(cause),
        }
        None
    }

    pub(super) fn decode_entry(&self, bytes: &[u8]) -> Result<Envelope<ErasedValue>, CodecError> {
        // Rounded, so that values of similar sizes do not write to a shared cache line.
        let value_size = bytes.len().next_power_of_two();
        if self.get_expected_value_size() != value_size {
            self.expected_value_size.store(value_size, Relaxed);
        }
        catch_codec_panic(|| (self.decode)(bytes))
    }

    pub(super) fn get_expected_value_size(&self) -> usize {
        self.expected_value_size.load(Relaxed)
    }
}

/// A panic in the application's serde code only keeps the value local.
fn catch_codec_panic<R>(
    run_codec: impl FnOnce() -> Result<R, CodecError>,
) -> Result<R, CodecError> {
    catch_unwind(AssertUnwindSafe(run_codec)).unwrap_or(Err(CodecError::Panicked))
}
