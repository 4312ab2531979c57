//! The queue of this process's writes to Redis. It does no I/O.
//!
//! A write is sent once as it is. If that may have failed, or a failover may have lost it, it is
//! replayed as a delete, which is safe at any later time and in any order.
//!
//! # Invariants
//! - A write is in `queue`, `sending` or `replay` until Redis has confirmed it.
//! - Every collection is bounded. On overflow, keys are replaced by their whole cache, never dropped.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

use super::protocol::codec::EncodedEntry;
use super::protocol::keyspace::{EntryKeys, InvalidationTarget};
use crate::invalidation::InvalidationKind;
use crate::support::sync::Mutex;

/// The maximum number of writes that wait for a connected server.
const MAX_QUEUE_LENGTH: usize = 1 << 20;
/// The maximum number of writes that are retained for replay.
const MAX_REPLAY_LENGTH: usize = 1 << 16;
/// The same before `install`, which a program that merely has the `redis` feature never calls.
const MAX_REPLAY_LENGTH_BEFORE_INSTALL: usize = 1 << 12;
/// The maximum size of the queued values. Above it, an insert is sent as a delete.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const MAX_BATCH_SIZE: usize = 256;
/// How long after a write a failover may lose it, even if it was confirmed.
const REPLAY_WINDOW: Duration = Duration::from_secs(30);

/// Exists before `install`, so that earlier writes are retained.
pub(super) static OUTBOX: LazyLock<Outbox> = LazyLock::new(Outbox::default);

type Removal = (InvalidationTarget<'static>, InvalidationKind);

pub(super) enum WriteCommand {
    Remove(InvalidationKind, InvalidationTarget<'static>),
    /// A removal that this process has applied, and that Redis may lack.
    Replay(InvalidationKind, InvalidationTarget<'static>),
    Insert(Box<InsertCommand>),
    /// Invalidates the copies and dependents of an entry that a lease holder has replaced.
    Announce(InvalidationTarget<'static>),
}

pub(super) struct InsertCommand {
    pub(super) entry_keys: EntryKeys,
    pub(super) entry: EncodedEntry,
    /// The targets of the value's own tags.
    pub(super) dependency_targets: Vec<String>,
}

impl WriteCommand {
    /// Returns the write's target, and its effect on the copies in other processes.
    pub(super) fn get_removal(&self) -> Removal {
        match self {
            Self::Remove(kind, target) | Self::Replay(kind, target) => (*target, *kind),
            Self::Insert(insert) => (insert.entry_keys.target, InvalidationKind::Invalidate),
            Self::Announce(target) => (*target, InvalidationKind::Invalidate),
        }
    }

    fn get_value_size(&self) -> Option<usize> {
        match self {
            Self::Insert(insert) => Some(insert.entry.bytes.len()),
            _ => None,
        }
    }
}

pub(super) struct QueuedWrite {
    pub(super) command: WriteCommand,
    /// Dropping it tells the caller that delivery is uncertain.
    pub(super) acknowledger: Option<oneshot::Sender<()>>,
}

#[derive(Default)]
pub(super) struct Outbox {
    state: Mutex<OutboxState>,
    write_notifier: Notify,
}

#[derive(Default)]
struct OutboxState {
    /// Each write has the value of `enqueued_count` that preceded it.
    queue: VecDeque<(u64, QueuedWrite)>,
    queued_bytes: usize,
    /// The deletes to replay. They are sent before the queue.
    replay: HashMap<InvalidationTarget<'static>, InvalidationKind>,
    /// The batch being sent, until the next is taken.
    sending: Vec<Removal>,
    /// Ordered by enqueue time, not send time, so that a failing connection does not replay them forever.
    recent: VecDeque<(Instant, Removal)>,
    /// For each cache, the enqueue time of the last write that overflowed from `recent`.
    recent_overflows: HashMap<&'static str, Instant>,
    /// The number of writes ever enqueued. A replay during a session counts as one.
    enqueued_count: u64,
    is_suspended: bool,
}

impl Outbox {
    pub(super) fn get_enqueued_count(&self) -> u64 {
        self.state.lock().enqueued_count
    }

    /// Queues a write. Unless `is_confirmable`, the returned acknowledgement fails at once.
    pub(super) fn enqueue(
        &self,
        mut command: WriteCommand,
        is_confirmable: bool,
    ) -> oneshot::Receiver<()> {
        let (acknowledger, acknowledgement) = oneshot::channel();
        let mut acknowledger = is_confirmable.then_some(acknowledger);
        let removal @ (target, kind) = command.get_removal();
        let mut abandoned = VecDeque::new();
        let mut state = self.state.lock();
        let preceding_count = state.enqueued_count;
        state.enqueued_count += 1;
        state.recent.push_back((Instant::now(), removal));
        state.prune_recent();
        if state.is_suspended || state.queue.len() >= MAX_QUEUE_LENGTH {
            state.schedule_replay(removal);
            // An earlier insert must not follow this delete.
            abandoned = state.abandon_queue();
        } else {
            match command.get_value_size() {
                Some(size) if state.queued_bytes + size > MAX_QUEUED_BYTES => {
                    (command, acknowledger) = (WriteCommand::Remove(kind, target), None);
                }
                size => state.queued_bytes += size.unwrap_or(0),
            }
            state.queue.push_back((preceding_count, QueuedWrite { command, acknowledger }));
        }
        drop(state);
        drop(abandoned);
        self.write_notifier.notify_one();
        acknowledgement
    }

    /// Retains a write as a delete, for a connection that does not exist yet.
    pub(super) fn enqueue_replay(&self, command: &WriteCommand) {
        let mut state = self.state.lock();
        state.enqueued_count += 1;
        state.insert_replay(command.get_removal());
        state.limit_replay(MAX_REPLAY_LENGTH_BEFORE_INSTALL);
        drop(state);
        self.write_notifier.notify_one();
    }

    /// Schedules a delete for every write that a replaced primary may have confirmed. Later reads wait
    /// for those deletes.
    pub(super) fn replay_recent(&self) {
        let mut state = self.state.lock();
        state.replay_recent();
        state.enqueued_count += u64::from(!state.replay.is_empty());
        drop(state);
        self.write_notifier.notify_one();
    }

    /// Schedules a delete for every write that Redis may lack. Call it when the session fails.
    pub(super) fn suspend(&self) {
        let mut state = self.state.lock();
        for removal in mem::take(&mut state.sending) {
            state.schedule_replay(removal);
        }
        if !mem::replace(&mut state.is_suspended, true) {
            state.replay_recent();
        }
        let abandoned = state.abandon_queue();
        drop(state);
        drop(abandoned);
    }

    pub(super) fn resume(&self) {
        self.state.lock().is_suspended = false;
    }

    pub(super) async fn wait_for_writes(&self) {
        self.write_notifier.notified().await;
    }

    /// Returns writes that may be sent in any order and, if it is known, the number of writes that
    /// Redis has once they are acknowledged.
    pub(super) fn take_batch(&self) -> (Vec<QueuedWrite>, Option<u64>) {
        self.state.lock().take_batch()
    }
}

impl OutboxState {
    fn schedule_replay(&mut self, removal: Removal) {
        self.insert_replay(removal);
        self.limit_replay(MAX_REPLAY_LENGTH);
    }

    fn limit_replay(&mut self, max_length: usize) {
        if self.replay.len() > max_length {
            for (target, kind) in mem::take(&mut self.replay) {
                self.insert_replay((InvalidationTarget::for_all(target.cache_name), kind));
            }
        }
    }

    fn insert_replay(&mut self, (target, kind): Removal) {
        let whole_cache = InvalidationTarget::for_all(target.cache_name);
        let target = if self.replay.contains_key(&whole_cache) && kind == InvalidationKind::Expire {
            whole_cache
        } else {
            target
        };
        if self.replay.get(&whole_cache) == Some(&InvalidationKind::Invalidate) {
            return;
        }
        let scheduled_kind = self.replay.entry(target).or_insert(kind);
        if kind == InvalidationKind::Invalidate {
            *scheduled_kind = kind;
        }
    }

    fn replay_recent(&mut self) {
        self.prune_recent();
        for (cache_name, enqueued_at) in self.recent_overflows.clone() {
            if enqueued_at.elapsed() <= REPLAY_WINDOW {
                self.schedule_replay((
                    InvalidationTarget::for_all(cache_name),
                    InvalidationKind::Invalidate,
                ));
            }
        }
        for index in 0..self.recent.len() {
            self.schedule_replay(self.recent[index].1);
        }
    }

    /// Turns the queue into replayed deletes. Dropping the result wakes tasks, so do it unlocked.
    fn abandon_queue(&mut self) -> VecDeque<(u64, QueuedWrite)> {
        let queue = mem::take(&mut self.queue);
        self.queued_bytes = 0;
        for (_, write) in &queue {
            self.schedule_replay(write.command.get_removal());
        }
        queue
    }

    fn take_batch(&mut self) -> (Vec<QueuedWrite>, Option<u64>) {
        let mut batch: Vec<QueuedWrite> = Vec::new();
        if self.replay.is_empty() {
            let mut has_insert = false;
            while let Some((_, next)) = self.queue.front()
                && batch.len() < MAX_BATCH_SIZE
            {
                let value_size = next.command.get_value_size();
                has_insert |= value_size.is_some();
                if has_insert
                    && !batch.iter().all(|earlier| can_reorder(&earlier.command, &next.command))
                {
                    break;
                }
                self.queued_bytes -= value_size.unwrap_or(0);
                batch.extend(self.queue.pop_front().map(|(_, write)| write));
            }
            if self.queue.is_empty() {
                self.queue.shrink_to(MAX_BATCH_SIZE);
            }
        } else {
            for (target, kind) in self.replay.extract_if(|_, _| true).take(MAX_BATCH_SIZE) {
                batch.push(QueuedWrite {
                    command: WriteCommand::Replay(kind, target),
                    acknowledger: None,
                });
            }
        }
        self.sending = batch.iter().map(|write| write.command.get_removal()).collect();
        let acknowledged_count =
            self.queue.front().map_or(self.enqueued_count, |(count, _)| *count);
        (batch, self.replay.is_empty().then_some(acknowledged_count))
    }

    fn prune_recent(&mut self) {
        while self
            .recent
            .pop_front_if(|(enqueued_at, _)| enqueued_at.elapsed() > REPLAY_WINDOW)
            .is_some()
        {}
        if self.recent.len() > MAX_REPLAY_LENGTH
            && let Some((enqueued_at, (target, _))) = self.recent.pop_front()
        {
            self.recent_overflows.insert(target.cache_name, enqueued_at);
        }
    }
}

fn can_reorder(a: &WriteCommand, b: &WriteCommand) -> bool {
    let has_insert = a.get_value_size().or(b.get_value_size()).is_some();
    let ((a, _), (b, _)) = (a.get_removal(), b.get_removal());
    !has_insert || (a.is_entry() && b.is_entry() && a != b)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::protocol::keyspace::Digest;

    fn create_target(index: usize) -> InvalidationTarget<'static> {
        let mut digest = [0; 32];
        digest[..size_of::<usize>()].copy_from_slice(&index.to_le_bytes());
        InvalidationTarget::for_key("users", Digest(digest))
    }

    fn drain_removals(outbox: &Outbox) -> Vec<Removal> {
        let mut removals = Vec::new();
        while let (batch, _) = outbox.take_batch()
            && !batch.is_empty()
        {
            removals.extend(batch.iter().map(|write| write.command.get_removal()));
        }
        removals
    }

    #[test]
    fn burst_of_one_million_writes_is_queued_whole() {
        let outbox = Outbox::default();
        for index in 0..1_000_000 {
            drop(outbox.enqueue(
                WriteCommand::Remove(InvalidationKind::Invalidate, create_target(index)),
                true,
            ));
        }
        let targets = drain_removals(&outbox).into_iter().map(|(target, _)| target);
        assert!(targets.eq((0..1_000_000).map(create_target)));

        outbox.replay_recent();
        assert_eq!(
            drain_removals(&outbox),
            [(InvalidationTarget::for_all("users"), InvalidationKind::Invalidate)]
        );
    }

    #[test]
    fn replay_retains_expiry_unless_key_was_also_invalidated() {
        let outbox = Outbox::default();
        for (index, kind) in [
            (0, InvalidationKind::Expire),
            (1, InvalidationKind::Invalidate),
            (1, InvalidationKind::Expire),
        ] {
            outbox.enqueue_replay(&WriteCommand::Remove(kind, create_target(index)));
        }
        let expected = [
            (create_target(0), InvalidationKind::Expire),
            (create_target(1), InvalidationKind::Invalidate),
        ];
        assert_eq!(HashMap::<_, _>::from_iter(drain_removals(&outbox)), expected.into());
    }
}
