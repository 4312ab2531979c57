//! Sends the outbox's writes to Redis.
//!
//! A key is deleted or replaced before its message is published, so a process that drops its copy
//! cannot read the old value back. A write is acknowledged once both steps have succeeded.

use futures_util::future::join_all;
use redis::RedisResult;

use super::connection::session::{Batch, Session};
use super::connection::state::SharedConnection;
use super::dependencies;
use super::outbox::{InsertCommand, OUTBOX, QueuedWrite, WriteCommand};
use super::protocol::entry::ValidityField;
use super::protocol::keyspace::Token;
use super::protocol::message::MessageKind;
use super::protocol::scripts::{INSERT_ENTRY, ScriptArguments, build_delete_and_publish};

pub(super) async fn deliver_writes(
    connection: &SharedConnection,
    session: &Session,
) -> RedisResult<!> {
    loop {
        OUTBOX.wait_for_writes().await;
        // An earlier store goes first. If an `expire` overtook it, the local value would be removed.
        tokio::task::yield_now().await;
        flush_outbox(connection, session).await?;
    }
}

/// Sends writes until the outbox is empty. After an error, the outbox must be suspended.
pub(super) async fn flush_outbox(
    connection: &SharedConnection,
    session: &Session,
) -> RedisResult<()> {
    loop {
        let (writes, acknowledged_count) = OUTBOX.take_batch();
        let is_empty = writes.is_empty();
        send_writes(connection, session, writes).await?;
        if let Some(write_count) = acknowledged_count {
            connection.set_acknowledged_count(write_count);
        }
        if is_empty {
            return Ok(());
        }
    }
}

async fn send_writes(
    connection: &SharedConnection,
    session: &Session,
    mut writes: Vec<QueuedWrite>,
) -> RedisResult<()> {
    join_all(Vec::from_iter(
        writes.iter_mut().map(|write| insert_or_convert_to_removal(connection, session, write)),
    ))
    .await;
    let keyspace = &connection.keyspace;
    let (mut deletes, mut publishes) =
        (session.create_batch(0), session.create_batch(writes.len()));
    for write in &writes {
        let (target, kind) = write.command.get_removal();
        let mut keys = vec![keyspace.format_dependency_key(target)];
        if let WriteCommand::Remove(..) | WriteCommand::Replay(..) = write.command {
            let key = keyspace.format_key(target);
            if session.is_cluster() {
                deletes.push(&key, redis::cmd("DEL").arg(&key).take());
            } else {
                keys.push(key);
            }
        }
        let mut message = connection.create_message(MessageKind::Invalidation(kind), target);
        // A process ignores its own messages, but during a session it may have read the old value back
        // from a primary that lacked the write.
        if matches!(write.command, WriteCommand::Replay(..)) && connection.get_session().is_some() {
            message.sender = Token::random();
        }
        let message = message.to_string();
        publishes
            .push(&keyspace.channel, build_delete_and_publish(&keys, &keyspace.channel, &message));
    }
    run_all_commands(connection, session, &deletes).await?;
    run_all_commands(connection, session, &publishes).await?;
    for acknowledger in writes.into_iter().filter_map(|write| write.acknowledger) {
        let _ = acknowledger.send(());
    }
    Ok(())
}

async fn run_all_commands(
    connection: &SharedConnection,
    session: &Session,
    batch: &Batch,
) -> RedisResult<()> {
    for reply in session.run_batch(batch, connection.config.get_background_timeout()).await? {
        reply.parse::<()>()?;
    }
    Ok(())
}

/// A server at `maxmemory` rejects an inserted value, but can still delete the old one.
async fn insert_or_convert_to_removal(
    connection: &SharedConnection,
    session: &Session,
    write: &mut QueuedWrite,
) {
    if let WriteCommand::Insert(insert) = &write.command
        && Box::pin(insert_entry(connection, session, insert)).await.is_err()
    {
        let (target, kind) = write.command.get_removal();
        *write = QueuedWrite { command: WriteCommand::Remove(kind, target), acknowledger: None };
    }
}

async fn insert_entry(
    connection: &SharedConnection,
    session: &Session,
    insert: &InsertCommand,
) -> RedisResult<()> {
    let (keys, token) = (insert.entry_keys.format_keys(&connection.keyspace), Token::random());
    let dependency_text = &dependencies::get_or_create_tokens(
        connection,
        session,
        &insert.dependency_targets,
        insert.entry.key_ttl,
    )
    .await?;
    let validity =
        ValidityField { token, fingerprint: session.compute_fingerprint(&keys), dependency_text };
    let validity_text = validity.format();
    let arguments = ScriptArguments {
        ttl: insert.entry.key_ttl,
        extra_arguments: &[
            &insert.entry.bytes,
            validity_text.as_bytes(),
            validity.get_dependency_marker().as_bytes(),
        ],
        ..ScriptArguments::for_entry(&keys, insert.entry_keys.version, token)
    };
    session.run_script(&INSERT_ENTRY, arguments, connection.config.get_background_timeout()).await
}
