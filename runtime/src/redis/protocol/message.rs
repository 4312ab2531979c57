//! The messages that processes publish on the channel: `SENDER KIND TARGET DATABASE`.

use std::fmt;

use super::keyspace::{InvalidationTarget, Token};
use crate::invalidation::InvalidationKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::redis) enum MessageKind {
    Invalidation(InvalidationKind),
    /// Lease waiters should read the entry again.
    LeaseReleased,
}

impl MessageKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Invalidation(InvalidationKind::Invalidate) => "invalidate",
            Self::Invalidation(InvalidationKind::Expire) => "expire",
            Self::LeaseReleased => "wake",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::redis) struct Message<'a> {
    pub(in crate::redis) sender: Token,
    pub(in crate::redis) kind: MessageKind,
    pub(in crate::redis) target: InvalidationTarget<'a>,
    /// Channels are shared by all databases. A message that names none applies to each.
    pub(in crate::redis) database: Option<i64>,
}

impl<'a> Message<'a> {
    pub(in crate::redis) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut words = str::from_utf8(bytes).ok()?.split(' ');
        let (sender, kind, target) = (words.next()?, words.next()?, words.next()?);
        let kinds = [
            MessageKind::Invalidation(InvalidationKind::Invalidate),
            MessageKind::Invalidation(InvalidationKind::Expire),
            MessageKind::LeaseReleased,
        ];
        Some(Self {
            sender: Token::parse(sender)?,
            kind: kinds.into_iter().find(|known| known.as_str() == kind)?,
            target: InvalidationTarget::parse(target)?,
            database: words.next().and_then(|word| word.parse().ok()),
        })
    }
}

impl fmt::Display for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.sender, self.kind.as_str(), self.target)?;
        self.database.map_or(Ok(()), |database| write!(f, " {database}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_text_is_stable() {
        let text = "00000000000000ff expire \
                    #tag:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let message = Message::parse(text.as_bytes()).unwrap();
        assert_eq!(message.kind, MessageKind::Invalidation(InvalidationKind::Expire));
        assert_eq!(message.target, InvalidationTarget::for_tag("abc"));
        assert_eq!(message.to_string(), text);

        let text = format!("{text} 3");
        let message = Message::parse(text.as_bytes()).unwrap();
        assert_eq!((message.database, message.to_string()), (Some(3), text.clone()));
    }

    #[test]
    fn parse_rejects_malformed_message() {
        for text in [
            "",
            "00000000000000ff invalidate",
            "00000000000000ff shout users:all",
            "00000000000000ff invalidate users:abcd",
            "someone invalidate users:all",
        ] {
            assert_eq!(Message::parse(text.as_bytes()), None, "{text}");
        }
    }
}
