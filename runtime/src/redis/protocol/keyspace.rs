//! The names of Redis keys and channels, and the digests and tokens that they are built from.

use std::fmt;

use sha2::{Digest as _, Sha256};

/// Takes the position of a cache's name, which cannot contain `#`.
pub(in crate::redis) const TAG_PREFIX: &str = "#tag";

pub(in crate::redis) const SLOT_COUNT: usize = 16_384;

/// The value of each byte as a hex digit, or `u8::MAX`.
static HEX_DIGIT_VALUES: [u8; 256] = {
    let (mut values, mut byte) = ([u8::MAX; 256], 0_u8);
    while byte.is_ascii() {
        if let Some(value) = (byte as char).to_digit(16) {
            values[byte as usize] = value as u8;
        }
        byte += 1;
    }
    values
};

/// The SHA-256 of an encoded key or of a tag. Either may be a secret, so only this leaves the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::redis) struct Digest(pub(in crate::redis) [u8; 32]);

impl Digest {
    pub(in crate::redis) fn compute(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Returns an index into a table of 256 buckets.
    pub(in crate::redis) fn get_bucket(self) -> usize {
        self.0[0].into()
    }
}

/// One key of a cache or one tag; with no digest, the whole cache or every tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::redis) struct InvalidationTarget<'a> {
    /// A cache's name, or [`TAG_PREFIX`].
    pub(in crate::redis) cache_name: &'a str,
    pub(in crate::redis) digest: Option<Digest>,
}

impl<'a> InvalidationTarget<'a> {
    pub(in crate::redis) fn for_key(cache_name: &'a str, digest: Digest) -> Self {
        Self { cache_name, digest: Some(digest) }
    }

    pub(in crate::redis) fn for_all(cache_name: &'a str) -> Self {
        Self { cache_name, digest: None }
    }

    pub(in crate::redis) fn for_tag(tag_name: &str) -> Self {
        Self::for_key(TAG_PREFIX, Digest::compute(tag_name.as_bytes()))
    }

    /// Returns true if Redis holds this as an entry's hash, and false if as a token.
    pub(in crate::redis) fn is_entry(self) -> bool {
        self.cache_name != TAG_PREFIX && self.digest.is_some()
    }

    pub(in crate::redis) fn parse(text: &'a str) -> Option<Self> {
        let (cache_name, suffix) = text.split_once(':')?;
        if suffix == "all" {
            return Some(Self::for_all(cache_name));
        }
        let mut digest = [0; 32];
        hex::decode_to_slice(suffix, &mut digest).ok()?;
        Some(Self::for_key(cache_name, Digest(digest)))
    }

    fn format_with_prefix(self, prefix: &str) -> String {
        let mut text = String::new();
        self.append_with_prefix(prefix, &mut text);
        text
    }

    fn append_with_prefix(self, prefix: &str, text: &mut String) {
        let mut buffer = [0; 64];
        let suffix = match self.digest {
            Some(Digest(bytes)) => {
                hex::encode_to_slice(bytes, &mut buffer).expect("32 bytes have 64 hex digits");
                str::from_utf8(&buffer).expect("hex digits are ASCII")
            }
            None => "all",
        };
        text.reserve(prefix.len() + self.cache_name.len() + 1 + suffix.len());
        text.extend([prefix, self.cache_name, ":", suffix]);
    }
}

impl fmt::Display for InvalidationTarget<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_with_prefix(""))
    }
}

/// The names that one namespace uses.
pub(in crate::redis) struct Keyspace {
    key_prefix: String,
    dependency_prefix: String,
    pub(in crate::redis) channel: String,
}

impl Keyspace {
    pub(in crate::redis) fn new(namespace: &str) -> Self {
        let channel = format!("{namespace}:changes");
        let dependency_prefix = format!("{namespace}:{{{channel}}}:");
        Self { key_prefix: format!("{namespace}:"), dependency_prefix, channel }
    }

    pub(in crate::redis) fn format_key(&self, target: InvalidationTarget<'_>) -> String {
        target.format_with_prefix(&self.key_prefix)
    }

    /// Like [`Self::format_key`], but reuses `buffer`.
    pub(in crate::redis) fn format_key_into<'a>(
        &self,
        target: InvalidationTarget<'_>,
        buffer: &'a mut String,
    ) -> &'a str {
        buffer.clear();
        target.append_with_prefix(&self.key_prefix, buffer);
        buffer
    }

    /// Returns the key of the token that the dependents of `target` record. It is in the channel's
    /// slot, so that one script can delete it and publish the invalidation.
    pub(in crate::redis) fn format_dependency_key(&self, target: InvalidationTarget<'_>) -> String {
        target.format_with_prefix(&self.dependency_prefix)
    }

    /// Returns a channel that only one process subscribes to. It has the slot of the shared one.
    pub(in crate::redis) fn format_heartbeat_channel(&self, process_id: Token) -> String {
        format!("{}#heartbeat:{process_id}", self.dependency_prefix)
    }
}

/// Identifies one version of one entry, and the tags that it has.
#[derive(Clone)]
pub(in crate::redis) struct EntryKeys {
    pub(in crate::redis) target: InvalidationTarget<'static>,
    pub(in crate::redis) version: u32,
    tags: Vec<InvalidationTarget<'static>>,
}

impl EntryKeys {
    pub(in crate::redis) fn new(
        target: InvalidationTarget<'static>,
        version: u32,
        tag_digests: &[[u8; 32]],
    ) -> Self {
        let tags = tag_digests
            .iter()
            .map(|digest| InvalidationTarget::for_key(TAG_PREFIX, Digest(*digest)))
            .collect();
        Self { target, version, tags }
    }

    /// Returns the entry's key, and then the keys of its tokens.
    pub(in crate::redis) fn format_keys(&self, keyspace: &Keyspace) -> Vec<String> {
        let targets = [self.target].into_iter().chain(self.iter_token_targets());
        targets.map(|target| keyspace.format_key(target)).collect()
    }

    /// Returns the targets whose tokens validate the entry, in stored order: its tags, all tags if it
    /// has any, and its cache.
    pub(in crate::redis) fn iter_token_targets(
        &self,
    ) -> impl Iterator<Item = InvalidationTarget<'static>> {
        let all_tags = (!self.tags.is_empty()).then(|| InvalidationTarget::for_all(TAG_PREFIX));
        let cache = InvalidationTarget::for_all(self.target.cache_name);
        self.tags.iter().copied().chain(all_tags).chain([cache])
    }
}

/// A random identifier of a lease and the value stored under it, of a tag's state, or of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::redis) struct Token(u64);

impl Token {
    pub(in crate::redis) const TEXT_LENGTH: usize = 16;

    pub(in crate::redis) fn random() -> Self {
        Self(rand::random())
    }

    /// Parses exactly 16 hex digits. Each hit parses three, and `from_str_radix` takes three times as long.
    pub(in crate::redis) fn parse(text: impl AsRef<[u8]>) -> Option<Self> {
        let digits: &[u8; Self::TEXT_LENGTH] = text.as_ref().try_into().ok()?;
        let (mut number, mut invalid_bits) = (0, 0);
        for digit in digits {
            let digit_value = HEX_DIGIT_VALUES[usize::from(*digit)];
            number = number << 4 | u64::from(digit_value);
            invalid_bits |= digit_value;
        }
        (invalid_bits < 16).then_some(Self(number))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A hash of the incarnations of the servers that hold an entry and its tokens.
///
/// A server gets a new incarnation when it restarts or is promoted, which is when it can have lost
/// writes. An entry whose fingerprint is not the current one may have been invalidated by such a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::redis) struct Fingerprint(u64);

impl Fingerprint {
    #[must_use]
    pub(in crate::redis) fn add_incarnation(self, incarnation: u64) -> Self {
        Self(self.0.wrapping_mul(31).wrapping_add(incarnation))
    }

    pub(in crate::redis) fn parse(text: impl AsRef<[u8]>) -> Option<Self> {
        Token::parse(text).map(|token| Self(token.0))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Token(self.0).fmt(f)
    }
}

/// Returns the Cluster slot of a key or channel.
pub(in crate::redis) fn compute_slot(key: &str) -> usize {
    let hash_tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    let hashed_text = hash_tag.map_or(key, |(hash_tag, _)| hash_tag);
    usize::from(crc16::State::<crc16::XMODEM>::calculate(hashed_text.as_bytes())) % SLOT_COUNT
}

/// Returns true if `name` can be part of a Redis key: it has no separator, space or hash tag.
pub(in crate::redis) const fn is_valid_name(name: &str) -> bool {
    let mut rest = name.as_bytes();
    while let [byte, tail @ ..] = rest {
        if !byte.is_ascii_alphanumeric() && !matches!(byte, b'-' | b'_' | b'.') {
            return false;
        }
        rest = tail;
    }
    !name.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_parser_accepts_only_sixteen_hex_digits() {
        for number in [0, 0x0123_4567_89ab_cdef, u64::MAX] {
            assert_eq!(Token::parse(Token(number).to_string()), Some(Token(number)));
        }
        for text in [
            "",
            "ff",
            "00000000000000000",
            "g000000000000000",
            "+00000000000000f",
            "00000000000000é",
        ] {
            assert_eq!(Token::parse(text), None, "{text}");
        }
    }

    #[test]
    fn dependency_key_has_slot_of_channel() {
        let keyspace = Keyspace::new("shop:eu");
        let key = keyspace.format_dependency_key(InvalidationTarget::for_tag("abc"));
        assert_eq!(compute_slot(&key), compute_slot(&keyspace.channel));
        assert_eq!(compute_slot("123456789"), 0x31c3);
    }
}
