//! Checks every read against the writes that preceded it.

use std::collections::{BTreeMap, HashMap};

use crate::event::{
    Event, Key, Outcome, SECOND, Timestamp, ValueId, WriteKind, WriteOperation, WriteTarget,
};
use crate::service::{MAX_NESTING_DELAY, MAX_VALUE_AGE, get_source_key, get_tag, is_existing_key};

/// The maximum time for a write to reach another node.
const DELIVERY_TIMEOUT: Timestamp = SECOND;

/// Prints a summary, and returns the violations.
pub(crate) fn check_history(nodes: &[Vec<Event>]) -> Vec<String> {
    let mut violations = Vec::new();
    let mut counts = BTreeMap::<&str, u64>::new();
    for (node, events) in nodes.iter().enumerate() {
        let constraints = ReadConstraints::new(nodes, node);
        for event in events {
            *counts.entry(get_label(event)).or_default() += 1;
            if let Event::Read { key, started_at, outcome } = *event
                && let Err(violation) = constraints.check_read(key, started_at, outcome)
            {
                violations.push(format!("node {node}, {event:?}: {violation}"));
            }
        }
    }
    counts.remove("");
    if nodes.len() > 1 {
        let fault_intervals = merge_fault_intervals(nodes);
        let is_fault_free = |event: &&Event| matches!(**event, Event::Write(write) if get_delivery_deadline(write, &fault_intervals) == write.returned_at + DELIVERY_TIMEOUT);
        let fault_free_count = nodes.iter().flatten().filter(is_fault_free).count();
        counts.insert("writes with a delivery deadline of one second", fault_free_count as u64);
    }
    counts.iter().for_each(|(label, count)| println!("{count:>10}  {label}"));
    violations
}

fn get_label(event: &Event) -> &'static str {
    match event {
        Event::Read { outcome: Outcome::Value(_), .. } => "reads of a value",
        Event::Read { outcome: Outcome::NotFound, .. } => "reads of \"not found\"",
        Event::Read { outcome: Outcome::Failed, .. } => "reads that failed",
        Event::Read { outcome: Outcome::Panicked, .. } => "reads that panicked",
        Event::Read { .. } => "reads that were cancelled",
        Event::Write(_) => "writes",
        Event::RuntimeShutdown => "runtime shutdowns",
        Event::FaultInjected => "Redis faults and topology changes",
        _ => "",
    }
}

/// Returns the fault intervals, sorted and merged.
fn merge_fault_intervals(nodes: &[Vec<Event>]) -> Vec<(Timestamp, Timestamp)> {
    let fault_intervals = nodes.iter().flatten().filter_map(|event| match *event {
        Event::FaultInterval { started_at, ended_at } => Some((started_at, ended_at)),
        _ => None,
    });
    let mut fault_intervals: Vec<_> = fault_intervals.collect();
    fault_intervals.sort_unstable();
    fault_intervals.dedup_by(|later, earlier| {
        let overlaps = later.0 <= earlier.1;
        earlier.1 = if overlaps { earlier.1.max(later.1) } else { earlier.1 };
        overlaps
    });
    fault_intervals
}

/// Returns the time by which every node must have applied `write`.
fn get_delivery_deadline(
    write: WriteOperation,
    fault_intervals: &[(Timestamp, Timestamp)],
) -> Timestamp {
    fault_intervals.iter().fold(
        write.returned_at + DELIVERY_TIMEOUT,
        |deadline, &(started_at, end_time)| {
            if started_at <= deadline {
                deadline.max(end_time + DELIVERY_TIMEOUT)
            } else {
                deadline
            }
        },
    )
}

/// The constraints that the writes of all nodes put on the reads of one node.
#[derive(Default)]
struct ReadConstraints {
    /// For each target, the writes that invalidate older values, sorted by the time they take effect.
    invalidations: HashMap<WriteTarget, Vec<(Timestamp, WriteOperation)>>,
    /// The latest time at which each insert may take effect. It may survive a write before that time.
    insert_deadlines: HashMap<ValueId, Timestamp>,
}

impl ReadConstraints {
    fn new(nodes: &[Vec<Event>], reader_index: usize) -> Self {
        let fault_intervals = merge_fault_intervals(nodes);
        let mut constraints = ReadConstraints::default();
        let events = nodes
            .iter()
            .enumerate()
            .flat_map(|(node, events)| events.iter().map(move |event| (node, event)));
        for (node, event) in events {
            let Event::Write(write) = *event else { continue };
            let delivery_deadline = if nodes.len() > 1 {
                get_delivery_deadline(write, &fault_intervals)
            } else {
                write.returned_at
            };
            if write.kind != WriteKind::Expire {
                let effective_time =
                    if node == reader_index { write.returned_at } else { delivery_deadline };
                constraints
                    .invalidations
                    .entry(write.target)
                    .or_default()
                    .push((effective_time, write));
            }
            if let (WriteKind::Insert, WriteTarget::Key(key)) = (write.kind, write.target) {
                constraints
                    .insert_deadlines
                    .insert(ValueId { key, created_at: write.started_at }, delivery_deadline);
            }
        }
        for invalidations in constraints.invalidations.values_mut() {
            invalidations.sort_by_key(|(effective_time, _)| *effective_time);
            invalidations
                .dedup_by(|(_, later), (_, earlier)| later.started_at <= earlier.started_at);
        }
        constraints
    }

    fn check_read(&self, key: Key, started_at: Timestamp, outcome: Outcome) -> Result<(), String> {
        let max_age =
            MAX_VALUE_AGE + if get_source_key(key) == key { 0 } else { MAX_NESTING_DELAY };
        let key = get_source_key(key);
        let value_id = match outcome {
            Outcome::Value(value_id) => value_id,
            Outcome::NotFound if is_existing_key(key) => {
                return Err("an existing key was reported as not found".into());
            }
            Outcome::TimedOut => return Err("the call exceeded CALLER_TIMEOUT".into()),
            _ => return Ok(()),
        };
        let created_at =
            self.insert_deadlines.get(&value_id).copied().unwrap_or(value_id.created_at);
        if value_id.key != key {
            return Err("the value belongs to another key".into());
        }
        if started_at > created_at + max_age {
            return Err("the value is older than MAX_VALUE_AGE".into());
        }
        for target in
            [WriteTarget::Key(key), WriteTarget::Tag(get_tag(key.1)), WriteTarget::All(key.0)]
        {
            let invalidations = self.invalidations.get(&target).map_or(&[][..], Vec::as_slice);
            let effective_writes = &invalidations[..invalidations
                .partition_point(|(effective_time, _)| *effective_time < started_at)];
            if let Some((effective_time, write)) =
                effective_writes.last().filter(|(_, write)| created_at < write.started_at)
            {
                return Err(format!(
                    "the value was created before {write:?}, which took effect at {effective_time}"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Function;

    const KEY: Key = Key(Function::Spawned, 7);

    fn create_read(started_at: Timestamp, created_at: Timestamp) -> Event {
        Event::Read {
            key: KEY,
            started_at,
            outcome: Outcome::Value(ValueId { key: KEY, created_at }),
        }
    }

    fn create_write(
        kind: WriteKind,
        target: WriteTarget,
        started_at: Timestamp,
        returned_at: Timestamp,
    ) -> Event {
        Event::Write(WriteOperation { kind, target, started_at, returned_at })
    }

    #[test]
    fn old_value_is_violation_only_after_invalidation_returns() {
        for target in
            [WriteTarget::Key(KEY), WriteTarget::Tag(7), WriteTarget::All(Function::Spawned)]
        {
            let count_violations = |read| {
                check_history(&[vec![create_write(WriteKind::Invalidate, target, 10, 20), read]])
                    .len()
            };
            assert_eq!(
                [create_read(15, 5), create_read(25, 5), create_read(25, 15)].map(count_violations),
                [0, 1, 0]
            );
        }
    }

    #[test]
    fn delivery_deadline_is_one_second_and_extends_past_fault_intervals() {
        let count_violations = |fault_end_seconds, read_seconds| {
            let fault_interval =
                Event::FaultInterval { started_at: 0, ended_at: fault_end_seconds * SECOND };
            let write = create_write(
                WriteKind::Invalidate,
                WriteTarget::Key(KEY),
                10 * SECOND,
                10 * SECOND,
            );
            check_history(&[
                vec![fault_interval, write],
                vec![create_read(read_seconds * SECOND, 0)],
            ])
            .len()
        };
        assert_eq!(
            [
                count_violations(1, 11),
                count_violations(1, 12),
                count_violations(12, 13),
                count_violations(12, 14)
            ],
            [0, 1, 0, 1]
        );
    }

    #[test]
    fn insert_may_survive_concurrent_invalidation() {
        let find_violations = |returned_at| {
            let insert = create_write(WriteKind::Insert, WriteTarget::Key(KEY), 5, returned_at);
            check_history(&[vec![
                insert,
                create_write(WriteKind::Invalidate, WriteTarget::Key(KEY), 10, 20),
                create_read(40, 5),
            ]])
        };
        assert_eq!((find_violations(30).len(), find_violations(8).len()), (0, 1));
    }
}
