//! Reads entries with native commands, merging concurrent callers into one pipeline.
//!
//! A batch has one `HMGET` for each entry, and then one `GET` for each distinct token.
//!
//! # Why one round trip is safe
//! An entry records the tokens that were current before its load began, and a deleted token never
//! returns. Every command of a batch is sent after its call began, so an invalidation that completed
//! before the call has removed the entry or changed a token by the time either is read. The order of
//! the reads, which a Cluster does not define, can therefore cause a false miss but not a stale hit.
//! The lease script detects a false miss.

use std::io;
use std::mem;
use std::pin::pin;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use redis::{Cmd, RedisResult, Value};
use tokio::sync::{mpsc, oneshot};

use super::connection::session::Reply;
use super::connection::state::SharedConnection;
use super::outbox::OUTBOX;
use super::protocol::entry::{StoredField, ValidityField};
use super::protocol::keyspace::{EntryKeys, Fingerprint, Token};

const MAX_BATCH_SIZE: usize = 128;

/// A batch is one unit of progress for the response timeout, so its reply must be small.
const MAX_BATCH_BYTES: usize = 1 << 20;

pub(super) enum ReadReply {
    /// No value is stored under the current tokens.
    Missing,
    /// A server may have lost writes since the value with this token was stored.
    Unreliable(Token),
    Found(StoredValue),
}

pub(super) struct StoredValue {
    pub(super) token: Token,
    pub(super) bytes: Vec<u8>,
    /// The value's age at `read_at`.
    pub(super) age: Duration,
    pub(super) read_at: Instant,
    /// The entry's unparsed `DependencyTokens`, which the caller must check.
    pub(super) dependency_text: Option<String>,
}

struct ReadRequest {
    entry_keys: EntryKeys,
    expected_size: usize,
    expires_at: Instant,
    reply_sender: oneshot::Sender<RedisResult<ReadReply>>,
}

/// Reads one entry, once Redis has this process's earlier writes.
pub(super) async fn read_entry(
    connection: &'static SharedConnection,
    entry_keys: EntryKeys,
    expected_size: usize,
    expires_at: Instant,
) -> RedisResult<ReadReply> {
    static REQUEST_SENDER: OnceLock<mpsc::UnboundedSender<ReadRequest>> = OnceLock::new();
    let request_sender = REQUEST_SENDER.get_or_init(|| {
        let (request_sender, requests) = mpsc::unbounded_channel();
        connection.runtime.spawn(dispatch_batches(connection, requests));
        request_sender
    });
    let (reply_sender, reply) = oneshot::channel();
    let _ =
        request_sender.send(ReadRequest { entry_keys, expected_size, expires_at, reply_sender });
    reply.await.unwrap_or_else(|_| Err(io::Error::other("the read task has stopped").into()))
}

async fn dispatch_batches(
    connection: &'static SharedConnection,
    mut requests: mpsc::UnboundedReceiver<ReadRequest>,
) {
    while let Some(first_request) = requests.recv().await {
        let mut batch_bytes = first_request.expected_size;
        let mut batch = Vec::with_capacity(MAX_BATCH_SIZE.min(requests.len() + 1));
        batch.push(first_request);
        while batch.len() < MAX_BATCH_SIZE
            && batch_bytes < MAX_BATCH_BYTES
            && let Ok(request) = requests.try_recv()
        {
            batch_bytes += request.expected_size;
            batch.push(request);
        }
        tokio::spawn(run_batch(connection, batch));
    }
}

async fn run_batch(connection: &'static SharedConnection, requests: Vec<ReadRequest>) {
    let expires_at = requests[0].expires_at;
    let result = connection
        .run_foreground_request(expires_at, pin!(send_commands(connection, &requests)))
        .await;
    match result {
        Ok((mut replies, token_indexes)) => {
            let (entry_replies, token_replies) = replies.split_at_mut(requests.len());
            let (read_at, mut token_indexes) = (Instant::now(), &token_indexes[..]);
            for (request, entry_reply) in requests.into_iter().zip(entry_replies) {
                let own_indexes;
                (own_indexes, token_indexes) =
                    token_indexes.split_at(request.entry_keys.iter_token_targets().count());
                let tokens = own_indexes.iter().map(|index| &token_replies[*index]);
                let _ = request.reply_sender.send(parse_entry(entry_reply, tokens, read_at));
            }
        }
        Err(error) => {
            for request in requests {
                let _ = request.reply_sender.send(Err(error.clone()));
            }
        }
    }
}

/// Returns the replies for `requests` and then for the distinct tokens. Also returns, for each token of
/// each request in order, its index among the tokens' replies.
async fn send_commands(
    connection: &SharedConnection,
    requests: &[ReadRequest],
) -> RedisResult<(Vec<Reply>, Vec<usize>)> {
    let timeout = connection.config.deadline;
    let session = connection.wait_for_flushed_session(OUTBOX.get_enqueued_count(), timeout).await?;
    let mut batch = session.create_batch(requests.len() + 1);
    let (mut version, mut field_names) = (None, [const { String::new() }; 3]);
    let mut key_buffer = String::new();
    for ReadRequest { entry_keys, .. } in requests {
        if version.replace(entry_keys.version) != Some(entry_keys.version) {
            let version_text = entry_keys.version.to_string();
            field_names =
                ["stored:", "validity:", "value:"].map(|name| [name, &version_text].concat());
        }
        let key = connection.keyspace.format_key_into(entry_keys.target, &mut key_buffer);
        let mut command = Cmd::with_capacity(5, key.len() + 64);
        command.arg("HMGET").arg(key).arg(&field_names);
        batch.push(key, command);
    }
    let mut token_indexes = Vec::with_capacity(requests.len());
    let (mut index_by_target, mut previous) = (HashMap::default(), None);
    for target in requests.iter().flat_map(|request| request.entry_keys.iter_token_targets()) {
        let index = match previous {
            // The usual case: consecutive keys of one cache with no tags.
            Some((previous_target, index)) if previous_target == target => index,
            _ => *index_by_target.entry(target).or_insert_with(|| {
                let key = connection.keyspace.format_key_into(target, &mut key_buffer);
                let mut command = Cmd::with_capacity(2, key.len() + 3);
                command.arg("GET").arg(key);
                batch.push(key, command) - requests.len()
            }),
        };
        previous = Some((target, index));
        token_indexes.push(index);
    }
    Ok((session.run_batch(&batch, timeout).await?, token_indexes))
}

/// Treats a key of the wrong type as missing. The lease script then replaces it.
fn parse_entry<'a>(
    entry_reply: &mut Reply,
    token_replies: impl Iterator<Item = &'a Reply>,
    read_at: Instant,
) -> RedisResult<ReadReply> {
    check_error(entry_reply)?;
    let fields = match &mut entry_reply.value {
        Value::Array(fields) => mem::take(fields),
        _ => Vec::new(),
    };
    let [stored, validity, value] = fields.try_into().unwrap_or_default();
    let stored = get_bytes(&stored).and_then(StoredField::parse);

    let mut fingerprint =
        Fingerprint::default().add_incarnation(entry_reply.node.get_incarnation());
    let mut unmatched_tokens = stored.as_ref().map(|stored| stored.tag_tokens);
    for reply in token_replies {
        check_error(reply)?;
        fingerprint = fingerprint.add_incarnation(reply.node.get_incarnation());
        unmatched_tokens =
            unmatched_tokens.and_then(|tokens| tokens.strip_prefix(get_bytes(&reply.value)?));
    }
    let (Some(stored), Some([])) = (stored, unmatched_tokens) else {
        return Ok(ReadReply::Missing);
    };

    let validity = get_bytes(&validity).and_then(ValidityField::parse);
    let dependency_text = match validity.filter(|validity| validity.token == stored.token) {
        Some(validity) if validity.fingerprint == fingerprint => {
            stored.has_dependencies.then(|| validity.dependency_text.to_owned())
        }
        // The entry's writer did not record a fingerprint.
        None if !stored.has_dependencies => None,
        _ => return Ok(ReadReply::Unreliable(stored.token)),
    };
    let server_time = entry_reply.node.estimate_server_time(read_at);
    Ok(ReadReply::Found(StoredValue {
        token: stored.token,
        bytes: if let Value::BulkString(bytes) = value { bytes } else { Vec::new() },
        age: server_time.saturating_sub(Duration::from_millis(stored.stored_at_ms)),
        read_at,
        dependency_text,
    }))
}

fn check_error(reply: &Reply) -> RedisResult<()> {
    match &reply.value {
        Value::ServerError(error) if error.code() != "WRONGTYPE" => Err(error.clone().into()),
        _ => Ok(()),
    }
}

fn get_bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}
