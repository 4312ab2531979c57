//! The stored form of a result, and the digest of a key. `docs/redis.md` specifies the bytes.
//!
//! # Invariants
//! - [`encode`] succeeds only if [`decode`] returns an equal value from its output.
//! - [`decode`] succeeds only if the value's type keeps every stored field.
//! - Neither overflows the stack on deep nesting.
//!
//! Serde's errors may quote the data, so they are replaced by a [`CodecError`].

mod structure;

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keyspace::Digest;
use crate::remote::RemoteTiming;
use crate::types::CachedResult;

const FORMAT: u8 = 1;

/// The stack that serialising one value may use. A value within the nesting limit needs far less.
const MAX_STACK_BYTES: usize = 512 << 10;

pub(in crate::redis) struct Envelope<T> {
    pub(in crate::redis) result: CachedResult<T>,
    /// `Duration::MAX` leaves the TTL to the reader.
    pub(in crate::redis) ttl: Duration,
    pub(in crate::redis) load_duration: Duration,
}

/// An encoded envelope. Storing one with no bytes removes the older value.
pub(in crate::redis) struct EncodedEntry {
    pub(in crate::redis) bytes: Vec<u8>,
    pub(in crate::redis) key_ttl: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::redis) enum CodecError {
    Serialize,
    Deserialize,
    NotEqual,
    TooDeep,
    UnknownField,
    Malformed,
    Panicked,
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Serialize => "its `Serialize` implementation returned an error",
            Self::Deserialize => {
                "its type's `Deserialize` implementation rejects the encoded value"
            }
            Self::NotEqual => {
                "it decodes to an unequal value; look for `serde(skip)`, an ambiguous `untagged` \
                 enum, `Some(None)` or NaN"
            }
            Self::TooDeep => "it has 128 or more levels of nested structs, enums and collections",
            Self::UnknownField => "it has a field that its type does not retain",
            Self::Malformed => "it is not in a known storage format",
            Self::Panicked => "its serde or `PartialEq` implementation panicked",
        })
    }
}

/// Encodes `result`, which must not be an error.
pub(in crate::redis) fn encode<T: Serialize + DeserializeOwned + PartialEq>(
    result: CachedResult<&T>,
    timing: RemoteTiming,
) -> Result<Vec<u8>, CodecError> {
    let build_header = |kind| {
        let mut bytes = vec![FORMAT, kind];
        for duration in [timing.ttl, timing.load_duration] {
            bytes.extend(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX).to_be_bytes());
        }
        bytes
    };
    match result {
        CachedResult::Value(value) => {
            let header = build_header(0);
            let header_length = header.len();
            let bytes = append_value(header, value)?;
            if read_value::<T>(&bytes[header_length..])? != *value {
                return Err(CodecError::NotEqual);
            }
            Ok(bytes)
        }
        CachedResult::None => Ok(build_header(1)),
        CachedResult::NotFound => Ok(build_header(2)),
        CachedResult::Error(_) => Err(CodecError::Serialize),
    }
}

pub(in crate::redis) fn decode<T: Serialize + DeserializeOwned>(
    bytes: &[u8],
) -> Result<Envelope<T>, CodecError> {
    let (kind, ttl, load_duration, body) = split_header(bytes).ok_or(CodecError::Malformed)?;
    let result = match (kind, body) {
        (0, value) => CachedResult::Value(read_value(value)?),
        (1, []) => CachedResult::None,
        (2, []) => CachedResult::NotFound,
        _ => return Err(CodecError::Malformed),
    };
    let ttl = if ttl == u64::MAX { Duration::MAX } else { Duration::from_micros(ttl) };
    Ok(Envelope { result, ttl, load_duration: Duration::from_micros(load_duration) })
}

fn split_header(bytes: &[u8]) -> Option<(u8, u64, u64, &[u8])> {
    let (&[FORMAT, kind], rest) = bytes.split_first_chunk()? else { return None };
    let (ttl, rest) = rest.split_first_chunk()?;
    let (load_duration, body) = rest.split_first_chunk()?;
    Some((kind, u64::from_be_bytes(*ttl), u64::from_be_bytes(*load_duration), body))
}

/// Returns the key's digest, or `None` if its encoding does not identify it.
///
/// Two keys that each decode to themselves cannot share an encoding, which rules out skipped fields
/// and ambiguous untagged enums. Encoding the copy again detects an order that varies by instance.
pub(in crate::redis) fn compute_digest<K: Serialize + DeserializeOwned + Eq>(
    key: &K,
) -> Option<Digest> {
    let bytes = append_value(Vec::with_capacity(64), key).ok()?;
    let (copy, copy_bytes) = deserialize_and_reencode::<K>(&bytes).ok()?;
    (copy == *key && copy_bytes == bytes).then(|| Digest::compute(&bytes))
}

fn read_value<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    let (value, retained_bytes) = deserialize_and_reencode(bytes)?;
    if retained_bytes != bytes && !structure::contains_all_fields(&retained_bytes, bytes)? {
        return Err(CodecError::UnknownField);
    }
    Ok(value)
}

// Both directions claim to be human-readable, because serde's buffer for `flatten` and `untagged`
// always does.
fn deserialize_and_reencode<T: Serialize + DeserializeOwned>(
    bytes: &[u8],
) -> Result<(T, Vec<u8>), CodecError> {
    structure::validate(bytes)?;
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    let value = T::deserialize(&mut deserializer).or(Err(CodecError::Deserialize))?;
    let reencoded = append_value(Vec::with_capacity(bytes.len()), &value)?;
    Ok((value, reencoded))
}

fn append_value<T: Serialize>(bytes: Vec<u8>, value: &T) -> Result<Vec<u8>, CodecError> {
    let mut writer =
        StackLimitedWriter { bytes, stack_start: get_stack_address(), is_too_deep: false };
    let mut serializer =
        rmp_serde::Serializer::new(&mut writer).with_struct_map().with_human_readable();
    match value.serialize(&mut serializer) {
        Ok(()) => Ok(writer.bytes),
        Err(_) if writer.is_too_deep => Err(CodecError::TooDeep),
        Err(_) => Err(CodecError::Serialize),
    }
}

/// Stops a recursive `Serialize` before it overflows the stack: the serialiser has no depth limit.
struct StackLimitedWriter {
    bytes: Vec<u8>,
    stack_start: usize,
    is_too_deep: bool,
}

impl Write for StackLimitedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.stack_start.abs_diff(get_stack_address()) > MAX_STACK_BYTES {
            self.is_too_deep = true;
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[inline]
fn get_stack_address() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

#[cfg(test)]
mod tests;
