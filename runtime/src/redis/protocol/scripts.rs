//! The Lua scripts, and their calling convention.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Cmd;

use super::keyspace::Token;

pub(in crate::redis) struct Script {
    /// A bit that no other script has.
    pub(in crate::redis) flag: u8,
    source: &'static str,
    hashed: LazyLock<redis::Script>,
}

macro_rules! define_scripts {
    ($($index:literal: $name:ident = $file:literal;)*) => {$(
        pub(in crate::redis) static $name: Script = Script {
            flag: 1 << $index,
            source: concat!(include_str!("lua/common.lua"), include_str!($file)),
            hashed: LazyLock::new(|| redis::Script::new($name.source)),
        };
    )*};
}

define_scripts! {
    0: ACQUIRE_LEASE = "lua/acquire_lease.lua";
    1: GET_TAG_TOKEN = "lua/get_tag_token.lua";
    2: INSERT_ENTRY = "lua/insert_entry.lua";
    3: RELEASE_LEASE = "lua/release_lease.lua";
    4: RENEW_LEASE = "lua/renew_lease.lua";
    5: STORE_AND_RELEASE_LEASE = "lua/store_and_release_lease.lua";
}

/// The keys and arguments that `common.lua` reads, and then the script's own.
#[derive(Clone, Copy, Default)]
pub(in crate::redis) struct ScriptArguments<'a> {
    pub(in crate::redis) key: &'a str,
    pub(in crate::redis) tag_keys: &'a [String],
    pub(in crate::redis) prefetched_tag_tokens: &'a str,
    /// The minimum lifetime of what the script writes.
    pub(in crate::redis) ttl: Duration,
    pub(in crate::redis) version: u32,
    pub(in crate::redis) token: Option<Token>,
    pub(in crate::redis) extra_arguments: &'a [&'a [u8]],
}

impl<'a> ScriptArguments<'a> {
    /// `keys` is the result of `EntryKeys::format_keys`.
    pub(in crate::redis) fn for_entry(keys: &'a [String], version: u32, token: Token) -> Self {
        Self { key: &keys[0], tag_keys: &keys[1..], version, token: Some(token), ..Self::default() }
    }
}

impl Script {
    pub(in crate::redis) fn build_evalsha(&self, arguments: ScriptArguments<'_>) -> Cmd {
        build_command("EVALSHA", self.hashed.get_hash(), arguments)
    }

    pub(in crate::redis) fn build_eval(&self, arguments: ScriptArguments<'_>) -> Cmd {
        build_command("EVAL", self.source, arguments)
    }
}

fn build_command(command_name: &str, script: &str, arguments: ScriptArguments<'_>) -> Cmd {
    let mut command = Cmd::with_capacity(16, 512);
    command
        .arg(command_name)
        .arg(script)
        .arg(1 + arguments.tag_keys.len())
        .arg(arguments.key)
        .arg(arguments.tag_keys)
        .arg(arguments.prefetched_tag_tokens)
        // New for each command, so that a deleted tag is never recreated with its old token.
        .arg(Token::random().to_string())
        .arg(arguments.ttl.as_millis().max(1))
        .arg(arguments.version)
        .arg(arguments.token.map(|token| token.to_string()).unwrap_or_default());
    for argument in arguments.extra_arguments {
        command.arg(argument);
    }
    command
}

/// Deletes `keys` and publishes `message` in one atomic step. In a Cluster, `keys` must be in the
/// slot of `channel`. The script is short, so its source is sent each time.
pub(in crate::redis) fn build_delete_and_publish(
    keys: &[String],
    channel: &str,
    message: &str,
) -> Cmd {
    let source = include_str!("lua/delete_and_publish.lua");
    redis::cmd("EVAL").arg(source).arg(keys.len()).arg(keys).arg(channel).arg(message).take()
}
