//! Checks the structure of MessagePack without knowing the type that it encodes.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use rmp::Marker;

use super::CodecError;

/// The limit on nested arrays and maps. An enum variant with data is a map of one entry, which
/// rmp-serde's own limit does not count.
const MAX_DEPTH: usize = 128;

/// Succeeds if `bytes` is exactly one value with fewer than [`MAX_DEPTH`] levels.
pub(super) fn validate(mut bytes: &[u8]) -> Result<(), CodecError> {
    skip_value(&mut bytes, 0)?;
    if bytes.is_empty() { Ok(()) } else { Err(CodecError::Malformed) }
}

/// Returns true if every path of field names in `stored` is also in `retained`.
///
/// Paths omit array indexes, because a set may encode its elements in any order.
pub(super) fn contains_all_fields(
    mut retained: &[u8],
    mut stored: &[u8],
) -> Result<bool, CodecError> {
    validate(retained)?;
    let hasher = RandomState::new();
    let (mut retained_paths, mut is_contained) = (HashSet::new(), true);
    visit_paths(&mut retained, 0, &hasher, &mut |path| _ = retained_paths.insert(path))?;
    visit_paths(&mut stored, 0, &hasher, &mut |path| {
        is_contained &= retained_paths.contains(&path)
    })?;
    Ok(is_contained)
}

enum Item<'a> {
    Array(usize),
    Map(usize),
    Text(&'a [u8]),
    Scalar,
}

fn skip_value(bytes: &mut &[u8], depth: usize) -> Result<(), CodecError> {
    let child_count = match read_item(bytes).ok_or(CodecError::Malformed)? {
        Item::Array(length) => length,
        Item::Map(length) => length.saturating_mul(2),
        Item::Text(_) | Item::Scalar => return Ok(()),
    };
    if depth + 1 >= MAX_DEPTH {
        return Err(CodecError::TooDeep);
    }
    (0..child_count).try_for_each(|_| skip_value(bytes, depth + 1))
}

/// Calls `visit` with the hash of the path of each map entry. `bytes` must be valid.
fn visit_paths(
    bytes: &mut &[u8],
    parent_path: u64,
    hasher: &RandomState,
    visit: &mut dyn FnMut(u64),
) -> Result<(), CodecError> {
    match read_item(bytes).ok_or(CodecError::Malformed)? {
        Item::Array(length) => {
            for _ in 0..length {
                visit_paths(bytes, parent_path, hasher, visit)?;
            }
        }
        Item::Map(length) => {
            for _ in 0..length {
                let field_name = match read_item(&mut { *bytes }) {
                    Some(Item::Text(name)) => Some(name),
                    _ => None,
                };
                let path = hasher.hash_one((parent_path, field_name));
                visit(path);
                // A key may itself be a struct.
                visit_paths(bytes, !path, hasher, visit)?;
                visit_paths(bytes, path, hasher, visit)?;
            }
        }
        Item::Text(_) | Item::Scalar => {}
    }
    Ok(())
}

/// Consumes a scalar, or the header of an array or map.
#[inline(always)]
fn read_item<'a>(bytes: &mut &'a [u8]) -> Option<Item<'a>> {
    let marker = Marker::from_u8(*bytes.split_off_first()?);
    let mut read_length = |width: usize| {
        let digits = bytes.split_off(..width)?;
        Some(digits.iter().fold(0, |length, byte| length << 8 | usize::from(*byte)))
    };
    let payload_length = match marker {
        Marker::FixArray(length) => return Some(Item::Array(length.into())),
        Marker::Array16 => return read_length(2).map(Item::Array),
        Marker::Array32 => return read_length(4).map(Item::Array),
        Marker::FixMap(length) => return Some(Item::Map(length.into())),
        Marker::Map16 => return read_length(2).map(Item::Map),
        Marker::Map32 => return read_length(4).map(Item::Map),
        Marker::Reserved => return None,
        Marker::Null | Marker::True | Marker::False | Marker::FixPos(_) | Marker::FixNeg(_) => 0,
        Marker::U8 | Marker::I8 => 1,
        Marker::U16 | Marker::I16 | Marker::FixExt1 => 2,
        Marker::FixExt2 => 3,
        Marker::U32 | Marker::I32 | Marker::F32 => 4,
        Marker::FixExt4 => 5,
        Marker::U64 | Marker::I64 | Marker::F64 => 8,
        Marker::FixExt8 => 9,
        Marker::FixExt16 => 17,
        Marker::FixStr(length) => length.into(),
        Marker::Str8 | Marker::Bin8 => read_length(1)?,
        Marker::Str16 | Marker::Bin16 => read_length(2)?,
        Marker::Str32 | Marker::Bin32 => read_length(4)?,
        Marker::Ext8 => read_length(1)? + 1,
        Marker::Ext16 => read_length(2)? + 1,
        Marker::Ext32 => read_length(4)?.checked_add(1)?,
    };
    let payload = bytes.split_off(..payload_length)?;
    let is_text =
        matches!(marker, Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32);
    Some(if is_text { Item::Text(payload) } else { Item::Scalar })
}
