//! The fields of an entry's hash, as a read with native commands sees them.

use std::fmt::Write;

use super::keyspace::{Fingerprint, InvalidationTarget, Token};

/// Ends the tag tokens of an entry that has dependencies. A reader that does not check dependencies
/// then sees tokens that differ from the current ones, and treats the entry as a miss.
const DEPENDENCY_MARKER: &str = "+";

/// Splits off a word that has the length of a token, and the space that follows it unless it is the last.
fn split_token_text(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    match bytes.split_at_checked(Token::TEXT_LENGTH)? {
        (word, [b' ', rest @ ..] | rest @ []) => Some((word, rest)),
        _ => None,
    }
}

/// The field `stored:VERSION`.
pub(in crate::redis) struct StoredField<'a> {
    pub(in crate::redis) token: Token,
    pub(in crate::redis) stored_at_ms: u64,
    pub(in crate::redis) tag_tokens: &'a [u8],
    pub(in crate::redis) has_dependencies: bool,
}

impl<'a> StoredField<'a> {
    pub(in crate::redis) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (token, rest) = split_token_text(bytes)?;
        let (stored_at_ms, rest) = rest.split_at(rest.iter().position(|byte| *byte == b' ')?);
        let tag_tokens = &rest[1..];
        let unmarked_tokens = tag_tokens.strip_suffix(DEPENDENCY_MARKER.as_bytes());
        Some(Self {
            token: Token::parse(token)?,
            stored_at_ms: str::from_utf8(stored_at_ms).ok()?.parse().ok()?,
            tag_tokens: unmarked_tokens.unwrap_or(tag_tokens),
            has_dependencies: unmarked_tokens.is_some(),
        })
    }
}

/// The field `validity:VERSION`: `TOKEN FINGERPRINT`, and then any [`DependencyTokens`].
pub(in crate::redis) struct ValidityField<'a> {
    /// The value that this field describes. A writer that does not know the field leaves an older one.
    pub(in crate::redis) token: Token,
    pub(in crate::redis) fingerprint: Fingerprint,
    pub(in crate::redis) dependency_text: &'a str,
}

impl<'a> ValidityField<'a> {
    pub(in crate::redis) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (token, rest) = split_token_text(bytes)?;
        let (fingerprint, dependency_text) = split_token_text(rest)?;
        Some(Self {
            token: Token::parse(token)?,
            fingerprint: Fingerprint::parse(fingerprint)?,
            dependency_text: str::from_utf8(dependency_text).ok()?,
        })
    }

    /// Returns what follows the tag tokens in the entry's [`StoredField`].
    pub(in crate::redis) fn get_dependency_marker(&self) -> &'static str {
        if self.dependency_text.is_empty() { "" } else { DEPENDENCY_MARKER }
    }

    pub(in crate::redis) fn format(&self) -> String {
        let text = format!("{} {} {}", self.token, self.fingerprint, self.dependency_text);
        text.trim_end().to_owned()
    }
}

/// What an entry was derived from: `FINGERPRINT`, and then `TARGET=TOKEN` for each dependency.
pub(in crate::redis) struct DependencyTokens<'a> {
    /// Of the server that holds the tokens.
    pub(in crate::redis) fingerprint: Fingerprint,
    pub(in crate::redis) tokens: Vec<(InvalidationTarget<'a>, Token)>,
}

impl<'a> DependencyTokens<'a> {
    pub(in crate::redis) fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.split(' ');
        let fingerprint = Fingerprint::parse(words.next()?)?;
        let parse_word = |word: &'a str| {
            let (target, token) = word.split_once('=')?;
            Some((InvalidationTarget::parse(target)?, Token::parse(token)?))
        };
        Some(Self { fingerprint, tokens: words.map(parse_word).collect::<Option<_>>()? })
    }

    pub(in crate::redis) fn format(&self) -> String {
        let mut text = self.fingerprint.to_string();
        for (target, token) in &self.tokens {
            let _ = write!(text, " {target}={token}");
        }
        text
    }
}
