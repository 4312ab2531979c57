//! The history of one simulation: every call, load and write, as observed from outside the library.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stampede_cached::Error;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::system::Options;

pub(crate) type Key = u32;
pub(crate) type CallId = usize;
pub(crate) type LoadId = usize;

#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) load: LoadId,
    _drop_tracker: Arc<()>,
}

/// The time of an event. Many events share one instant on a paused clock, so `sequence` orders
/// them.
#[derive(Clone, Copy)]
pub(crate) struct EventTime {
    pub(crate) sequence: usize,
    pub(crate) time: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Cached,
    Refresh,
    Bypass,
}

#[derive(Debug)]
pub(crate) enum CallResult {
    Value(LoadId),
    NotFound,
    Failed(LoadId),
    Rejected(Error),
    /// Contains the load that panicked, or `None` for a panic in the library.
    Panicked(Option<LoadId>),
}

pub(crate) struct Call {
    pub(crate) key: Key,
    pub(crate) mode: Mode,
    pub(crate) is_nested: bool,
    pub(crate) started: EventTime,
    /// The top-level call whose load made this call, or this call itself.
    pub(crate) root: CallId,
    pub(crate) load_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LoadSource {
    Call(CallId),
    Insert,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum LoadCommand {
    Finish(LoadOutcome),
    Call(Key),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LoadOutcome {
    Value,
    NotFound,
    Error,
    Panic,
    Dropped,
}

pub(crate) struct Load {
    pub(crate) key: Key,
    pub(crate) source: LoadSource,
    pub(crate) mode: Mode,
    /// The start of the load's call. The library registered the load between this and `started`.
    pub(crate) requested: EventTime,
    pub(crate) started: EventTime,
    pub(crate) ended: Option<(EventTime, LoadOutcome)>,
    pub(crate) is_in_nested_call: bool,
    /// True if a write to another key may supersede this load or make its result stale.
    pub(crate) has_dependencies: bool,
    pub(crate) commands: UnboundedSender<LoadCommand>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InvalidationTarget {
    Key(Key),
    Tag(Key),
    All,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WriteKind {
    Invalidate,
    Expire,
    /// A call under `refresh`. Later callers do not join earlier loads, and the entry is kept.
    Refresh,
    /// A nested call under `refresh`, which starts no load if its key was already reloaded.
    NestedRefresh,
}

pub(crate) struct WriteOperation {
    target: InvalidationTarget,
    pub(crate) kind: WriteKind,
    pub(crate) at: EventTime,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) calls: Vec<Call>,
    pub(crate) loads: Vec<Load>,
    writes: Vec<WriteOperation>,
    pub(crate) waiting: BTreeSet<CallId>,
    pub(crate) running: BTreeSet<LoadId>,
    /// Calls that are not being polled.
    pub(crate) suspended: BTreeSet<CallId>,
    /// The sequence number at which each key last had no call and no load.
    pub(crate) last_idle_sequence: BTreeMap<Key, usize>,
    /// The library would catch a panic inside a load, so violations are reported after the step.
    pub(crate) violations: Vec<String>,
    pub(crate) log: Vec<(Instant, String)>,
    values: Arc<()>,
}

impl History {
    pub(crate) fn record_event(&mut self, event: String) -> EventTime {
        self.log.push((Instant::now(), event));
        self.get_event_time()
    }

    pub(crate) fn get_event_time(&self) -> EventTime {
        EventTime { sequence: self.log.len(), time: Instant::now() }
    }

    pub(crate) fn register_call(&mut self, key: Key, mode: Mode, is_nested: bool) -> CallId {
        self.calls.push(Call {
            key,
            mode,
            is_nested,
            root: self.calls.len(),
            started: self.get_event_time(),
            load_count: 0,
        });
        self.calls.len() - 1
    }

    pub(crate) fn register_nested_call(&mut self, outer: LoadId, key: Key) -> CallId {
        self.loads[outer].is_in_nested_call = true;
        self.loads[outer].has_dependencies = true;
        self.record_event(format!("load {outer} makes call {}", self.calls.len()));
        let id = self.register_call(key, self.loads[outer].mode, true);
        if let LoadSource::Call(parent) = self.loads[outer].source {
            self.calls[id].root = self.calls[parent].root;
        }
        id
    }

    pub(crate) fn resume_load(&mut self, id: LoadId) {
        self.loads[id].is_in_nested_call = false;
    }

    pub(crate) fn start_call(&mut self, id: CallId) -> (Key, Mode, bool) {
        let Call { key, mode, is_nested, .. } = self.calls[id];
        if mode == Mode::Refresh {
            let kind = if is_nested { WriteKind::NestedRefresh } else { WriteKind::Refresh };
            self.record_write(InvalidationTarget::Key(key), kind);
        }
        self.calls[id].started =
            self.record_event(format!("call {id} starts: key {key}, {mode:?}"));
        self.waiting.insert(id);
        (key, mode, is_nested)
    }

    pub(crate) fn finish_call(&mut self, options: &Options, id: CallId, result: CallResult) {
        self.record_event(format!("call {id} returns {result:?}"));
        self.waiting.remove(&id);
        if let Err(violation) = self.check_call_result(options, id, &result) {
            self.violations.push(format!("call {id} returned {result:?}: {violation}"));
        }
    }

    pub(crate) fn cancel_call(&mut self, id: CallId) {
        self.suspended.remove(&id);
        if self.waiting.remove(&id) {
            self.record_event(format!("call {id} is dropped"));
        }
    }

    pub(crate) fn start_load(
        &mut self,
        key: Key,
        source: LoadSource,
    ) -> (LoadId, UnboundedReceiver<LoadCommand>) {
        let id = self.loads.len();
        let started = self.record_event(format!("load {id} starts: key {key}, {source:?}"));
        let (mut mode, mut requested) = (Mode::Cached, started);
        if let LoadSource::Call(call) = source {
            let call = &mut self.calls[call];
            // Refresh-ahead reuses the call's arguments, but not its mode.
            mode = if call.load_count == 0 { call.mode } else { Mode::Cached };
            requested = call.started;
            call.load_count += 1;
        }
        let (commands, receiver) = unbounded_channel();
        let (ended, is_in_nested_call) = (None, false);
        self.loads.push(Load {
            key,
            source,
            mode,
            requested,
            started,
            ended,
            is_in_nested_call,
            has_dependencies: false,
            commands,
        });
        self.running.insert(id);
        (id, receiver)
    }

    pub(crate) fn end_load(&mut self, id: LoadId, outcome: LoadOutcome) {
        if self.running.remove(&id) {
            self.loads[id].ended =
                Some((self.record_event(format!("load {id} ends: {outcome:?}")), outcome));
        }
    }

    pub(crate) fn record_write(&mut self, target: InvalidationTarget, kind: WriteKind) {
        let at = self.record_event(format!("{kind:?} {target:?}"));
        self.writes.push(WriteOperation { target, kind, at });
    }

    pub(crate) fn record_if_idle(&mut self, key: Key) {
        let is_called = self.waiting.iter().any(|id| self.calls[*id].key == key);
        if !is_called && self.running.iter().all(|id| self.loads[*id].key != key) {
            self.last_idle_sequence.insert(key, self.log.len());
        }
    }

    pub(crate) fn create_value(&self, load: LoadId) -> Value {
        Value { load, _drop_tracker: self.values.clone() }
    }

    pub(crate) fn count_live_values(&self) -> usize {
        Arc::strong_count(&self.values) - 1
    }

    pub(crate) fn get_writes_since(
        &self,
        key: Key,
        after: EventTime,
    ) -> impl Iterator<Item = &WriteOperation> {
        let later =
            self.writes.iter().rev().take_while(move |write| write.at.sequence > after.sequence);
        later.filter(move |write| match write.target {
            InvalidationTarget::Key(written_key) => written_key == key,
            InvalidationTarget::Tag(written_key) => written_key % 2 == key % 2,
            InvalidationTarget::All => true,
        })
    }

    /// Returns the loads and inserts of `key`, excluding bypasses.
    pub(crate) fn get_loads_of(&self, key: Key) -> impl Iterator<Item = (LoadId, &Load)> {
        let loads = self.loads.iter().enumerate();
        loads.filter(move |(_, load)| load.key == key && load.mode != Mode::Bypass)
    }
}

impl Load {
    pub(crate) fn get_end_time_if(&self, outcomes: &[LoadOutcome]) -> Option<EventTime> {
        self.ended.filter(|(_, outcome)| outcomes.contains(outcome)).map(|(at, _)| at)
    }

    pub(crate) fn get_duration(&self) -> Duration {
        self.ended.map_or_else(Instant::now, |(at, _)| at.time) - self.started.time
    }
}

pub(crate) type CheckResult = Result<(), String>;

pub(crate) fn require(condition: bool, message: impl ToString) -> CheckResult {
    if condition { Ok(()) } else { Err(message.to_string()) }
}
