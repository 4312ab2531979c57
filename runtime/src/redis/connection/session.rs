//! Routes commands to the primaries: to the only one, or in a Cluster by slot.
//!
//! A session follows redirections and topology changes. It never repairs a failed connection: the
//! supervisor replaces the whole session.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use redis::{Cmd, FromRedisValue, Pipeline, RedisResult, Value, from_redis_value};

use super::endpoint::{Address, Endpoint, ServerKind};
use super::node::Node;
use crate::redis::protocol::keyspace::{Fingerprint, SLOT_COUNT, compute_slot};
use crate::redis::protocol::scripts::{GET_TAG_TOKEN, Script, ScriptArguments};
use crate::support::sync::Mutex;

const MAX_REDIRECTIONS: usize = 5;

/// The primary of each range of slots. Outside a Cluster there is one range.
pub(in crate::redis) type Topology = Vec<(RangeInclusive<usize>, Address)>;

pub(in crate::redis) struct Session {
    endpoint: &'static Endpoint,
    routes: Mutex<Routes>,
    was_redirected: AtomicBool,
}

#[derive(Default)]
struct Routes {
    /// One node for each slot in a Cluster, and otherwise one node.
    slot_owners: Vec<Arc<Node>>,
    nodes: HashMap<Address, Arc<Node>>,
}

/// Commands that are sent together, each to the primary that owns its routing key.
pub(in crate::redis) struct Batch {
    pipeline: Pipeline,
    /// `None` outside a Cluster.
    slots: Option<Vec<usize>>,
}

impl Batch {
    /// Adds `command`, and returns the index of its reply.
    pub(in crate::redis) fn push(&mut self, routing_key: &str, command: Cmd) -> usize {
        if let Some(slots) = &mut self.slots {
            slots.push(compute_slot(routing_key));
        }
        self.pipeline.add_command(command).len() - 1
    }
}

pub(in crate::redis) struct Reply {
    /// A command's error is a `Value::ServerError`.
    pub(in crate::redis) value: Value,
    /// The node that executed the command.
    pub(in crate::redis) node: Arc<Node>,
}

impl Reply {
    pub(in crate::redis) fn parse<T: FromRedisValue>(self) -> RedisResult<T> {
        Ok(from_redis_value(self.value.extract_error()?)?)
    }

    pub(in crate::redis) fn has_error_code(&self, code: &str) -> bool {
        matches!(&self.value, Value::ServerError(error) if error.code() == code)
    }
}

/// A command of a batch that has no final reply yet.
struct PendingCommand {
    index: usize,
    node: Arc<Node>,
    is_asking: bool,
}

impl Session {
    pub(in crate::redis) async fn open(
        endpoint: &'static Endpoint,
        topology: &Topology,
        timeout: Duration,
    ) -> RedisResult<Self> {
        let session = Self { endpoint, routes: Mutex::default(), was_redirected: false.into() };
        session.set_topology(topology, timeout).await?;
        Ok(session)
    }

    /// Connects to the new primaries, and then routes commands by `topology`, which is not empty.
    pub(in crate::redis) async fn set_topology(
        &self,
        topology: &Topology,
        timeout: Duration,
    ) -> RedisResult<()> {
        let mut routes = Routes::default();
        for (slots, address) in topology {
            let node = self.get_or_create_node(address)?;
            // A slot with no owner goes to the first node, which reports that.
            if routes.slot_owners.is_empty() {
                routes.slot_owners =
                    vec![Arc::clone(&node); if self.is_cluster() { SLOT_COUNT } else { 1 }];
            }
            routes.slot_owners.get_mut(slots.clone()).unwrap_or_default().fill(Arc::clone(&node));
            routes.nodes.insert(address.clone(), node);
        }
        try_join_all(routes.nodes.values().map(|node| node.ensure_connected(timeout))).await?;
        for node in routes.nodes.values() {
            self.endpoint.check_server_mode(node.get_server_mode())?;
        }
        *self.routes.lock() = routes;
        Ok(())
    }

    pub(in crate::redis) fn is_cluster(&self) -> bool {
        matches!(self.endpoint.kind, ServerKind::Cluster { .. })
    }

    /// Returns true if a command was redirected since the last call.
    pub(in crate::redis) fn take_redirected_flag(&self) -> bool {
        self.was_redirected.swap(false, Relaxed)
    }

    pub(in crate::redis) fn get_owner(&self, routing_key: &str) -> Arc<Node> {
        let slot = if self.is_cluster() { compute_slot(routing_key) } else { 0 };
        Arc::clone(&self.routes.lock().slot_owners[slot])
    }

    pub(in crate::redis) fn list_nodes(&self) -> Vec<Arc<Node>> {
        self.routes.lock().nodes.values().cloned().collect()
    }

    /// Returns the fingerprint of the current owners of `keys`. Take it before writing: if another
    /// server executes the write, readers then reject the entry.
    pub(in crate::redis) fn compute_fingerprint<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a String>,
    ) -> Fingerprint {
        keys.into_iter().fold(Fingerprint::default(), |fingerprint, key| {
            fingerprint.add_incarnation(self.get_owner(key).get_incarnation())
        })
    }

    /// Succeeds if every primary replies and the owner of `channel` accepts writes.
    pub(in crate::redis) async fn check_health(
        &self,
        channel: &str,
        timeout: Duration,
    ) -> RedisResult<()> {
        let nodes = self.list_nodes();
        let states = try_join_all(nodes.iter().map(|node| node.refresh_state(timeout)));
        try_join(states, self.find_write_executor(channel, timeout)).await.map(drop)
    }

    /// Returns the node that executes a write of a missing key in the slot of `channel`. While that
    /// slot migrates, this is the migration's target and not the slot's owner.
    pub(in crate::redis) async fn find_write_executor(
        &self,
        channel: &str,
        timeout: Duration,
    ) -> RedisResult<Arc<Node>> {
        let mut batch = self.create_batch(1);
        // No key has the channel's name, but a replica rejects the command all the same.
        batch.push(channel, redis::cmd("DEL").arg(channel).take());
        let Reply { value, node } = self.run_batch(&batch, timeout).await?.remove(0);
        value.extract_error().map(|_| node)
    }

    pub(in crate::redis) fn create_batch(&self, capacity: usize) -> Batch {
        Batch {
            pipeline: Pipeline::with_capacity(capacity),
            slots: self.is_cluster().then(Vec::new),
        }
    }

    /// Returns one reply for each command of `batch`, in order.
    pub(in crate::redis) async fn run_batch(
        &self,
        batch: &Batch,
        timeout: Duration,
    ) -> RedisResult<Vec<Reply>> {
        if batch.pipeline.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(slots) = &batch.slots {
            return Box::pin(self.run_cluster_batch(&batch.pipeline, slots, timeout)).await;
        }
        let node = self.get_owner("");
        let values = node.send_pipeline(&batch.pipeline, timeout).await?;
        Ok(values.into_iter().map(|value| Reply { value, node: Arc::clone(&node) }).collect())
    }

    pub(in crate::redis) async fn run_command<T: FromRedisValue>(
        &self,
        routing_key: &str,
        command: Cmd,
        timeout: Duration,
    ) -> RedisResult<T> {
        let mut batch = self.create_batch(1);
        batch.push(routing_key, command);
        self.run_batch(&batch, timeout).await?.remove(0).parse()
    }

    pub(in crate::redis) async fn run_script<T: FromRedisValue>(
        &self,
        script: &Script,
        mut arguments: ScriptArguments<'_>,
        timeout: Duration,
    ) -> RedisResult<T> {
        let tag_tokens;
        if self.is_cluster() {
            // A script in a cluster reaches one slot, so the tags take a round trip of their own.
            tag_tokens = self
                .get_or_create_tokens(arguments.tag_keys, arguments.ttl, timeout)
                .await?
                .concat();
            arguments =
                ScriptArguments { tag_keys: &[], prefetched_tag_tokens: &tag_tokens, ..arguments };
        }
        self.run_script_batch(script, &[arguments], timeout).await?.remove(0).parse()
    }

    /// Returns the token of each key, and makes it live for at least `ttl`.
    pub(in crate::redis) async fn get_or_create_tokens(
        &self,
        keys: &[String],
        ttl: Duration,
        timeout: Duration,
    ) -> RedisResult<Vec<String>> {
        let calls = Vec::from_iter(keys.iter().map(|key| ScriptArguments {
            key,
            ttl,
            ..ScriptArguments::default()
        }));
        let replies = self.run_script_batch(&GET_TAG_TOKEN, &calls, timeout).await?;
        replies.into_iter().map(Reply::parse).collect()
    }

    async fn run_script_batch(
        &self,
        script: &Script,
        calls: &[ScriptArguments<'_>],
        timeout: Duration,
    ) -> RedisResult<Vec<Reply>> {
        let mut batch = self.create_batch(calls.len());
        for arguments in calls {
            // Sending the source first saves a retry, which later commands would overtake.
            let is_first_use = self.get_owner(arguments.key).mark_script_sent(script.flag);
            let build_command =
                if is_first_use { Script::build_eval } else { Script::build_evalsha };
            batch.push(arguments.key, build_command(script, *arguments));
        }
        let mut replies = self.run_batch(&batch, timeout).await?;
        // `EVAL` loads the script on the node that lacks it. `SCRIPT LOAD` would need another right.
        let failed_indexes = Vec::from_iter(
            (0..calls.len()).filter(|index| replies[*index].has_error_code("NOSCRIPT")),
        );
        let mut retries = self.create_batch(failed_indexes.len());
        for index in &failed_indexes {
            retries.push(calls[*index].key, script.build_eval(calls[*index]));
        }
        for (index, reply) in
            failed_indexes.into_iter().zip(self.run_batch(&retries, timeout).await?)
        {
            replies[index] = reply;
        }
        Ok(replies)
    }

    async fn run_cluster_batch(
        &self,
        pipeline: &Pipeline,
        slots: &[usize],
        timeout: Duration,
    ) -> RedisResult<Vec<Reply>> {
        let commands = Vec::from_iter(pipeline.cmd_iter());
        let mut pending = {
            let routes = self.routes.lock();
            Vec::from_iter(slots.iter().enumerate().map(|(index, slot)| PendingCommand {
                index,
                node: Arc::clone(&routes.slot_owners[*slot]),
                is_asking: false,
            }))
        };
        let mut replies = Vec::with_capacity(slots.len());
        for redirection_count in 0..=MAX_REDIRECTIONS {
            // The sort is stable, so each node receives its commands in the batch's order.
            pending.sort_by_key(|command| Arc::as_ptr(&command.node));
            let groups = Vec::from_iter(pending.chunk_by(|a, b| Arc::ptr_eq(&a.node, &b.node)));
            let sends = groups.into_iter().map(|group| send_group(group, &commands, timeout));
            let values = try_join_all(Vec::from_iter(sends)).await?.into_iter().flatten();
            let mut redirected = Vec::new();
            for (command, value) in pending.into_iter().zip(values) {
                match self.follow_redirection(&command, slots[command.index], &value)? {
                    Some(command) if redirection_count < MAX_REDIRECTIONS => {
                        redirected.push(command)
                    }
                    _ => replies.push((command.index, Reply { value, node: command.node })),
                }
            }
            pending = redirected;
            if pending.is_empty() {
                break;
            }
        }
        replies.sort_unstable_by_key(|(index, _)| *index);
        Ok(replies.into_iter().map(|(_, reply)| reply).collect())
    }

    /// Returns where to send `command` next, or `None` if `value` is its final reply.
    fn follow_redirection(
        &self,
        command: &PendingCommand,
        slot: usize,
        value: &Value,
    ) -> RedisResult<Option<PendingCommand>> {
        let Value::ServerError(error) = value else { return Ok(None) };
        let node = match error.code() {
            "MOVED" | "ASK" => {
                let target = error.details().and_then(|details| details.split_once(' '));
                let address = target
                    .and_then(|(_, address)| Address::parse(address, command.node.get_client()));
                self.get_or_create_node(
                    &address.ok_or_else(|| io::Error::other(error.to_string()))?,
                )?
            }
            // A node that was removed from the cluster cannot redirect, but any member can.
            "CLUSTERDOWN" => {
                let mut nodes = self.list_nodes();
                nodes.retain(|node| !Arc::ptr_eq(node, &command.node));
                if nodes.is_empty() {
                    return Ok(None);
                }
                nodes.swap_remove(rand::random_range(0..nodes.len()))
            }
            _ => return Ok(None),
        };
        if error.code() == "MOVED" {
            self.routes.lock().slot_owners[slot] = Arc::clone(&node);
        }
        self.was_redirected.store(true, Relaxed);
        Ok(Some(PendingCommand { index: command.index, node, is_asking: error.code() == "ASK" }))
    }

    fn get_or_create_node(&self, address: &Address) -> RedisResult<Arc<Node>> {
        let mut routes = self.routes.lock();
        if let Some(node) = routes.nodes.get(address) {
            return Ok(Arc::clone(node));
        }
        let node = Arc::new(Node::new(self.endpoint.create_client(address)?));
        routes.nodes.insert(address.clone(), Arc::clone(&node));
        Ok(node)
    }
}

/// Sends commands that all have the same node, and returns one value for each.
async fn send_group(
    group: &[PendingCommand],
    commands: &[&Cmd],
    timeout: Duration,
) -> RedisResult<Vec<Value>> {
    let (mut pipeline, mut is_command_reply) = (Pipeline::with_capacity(group.len()), Vec::new());
    for command in group {
        if command.is_asking {
            pipeline.cmd("ASKING");
            is_command_reply.push(false);
        }
        pipeline.add_command(commands[command.index].clone());
        is_command_reply.push(true);
    }
    let values = group[0].node.send_pipeline(&pipeline, timeout).await?;
    let mut command_values = Vec::with_capacity(group.len());
    for (value, is_command_reply) in values.into_iter().zip(is_command_reply) {
        if is_command_reply {
            command_values.push(value);
        } else {
            value.extract_error()?;
        }
    }
    Ok(command_values)
}
