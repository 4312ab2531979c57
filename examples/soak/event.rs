//! The events that a node reports, each as one line of JSON.

use std::io::{BufWriter, Stdout, Write, stdout};
use std::sync::{LazyLock, Mutex};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

/// Nanoseconds on the wall clock, which all processes share.
pub(crate) type Timestamp = u64;

pub(crate) const SECOND: Timestamp = 1_000_000_000;

pub(crate) fn get_wall_time() -> Timestamp {
    UNIX_EPOCH.elapsed().expect("the system time is after the Unix epoch").as_nanos() as Timestamp
}

/// One of the cached functions, and its argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key(pub(crate) Function, pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Function {
    Spawned,
    Inline,
    RefreshAhead,
    /// A tagged function whose cache is never distributed.
    Local,
    /// Returns the value of another function, and has no tags of its own.
    Nested,
}

/// Identifies a value by its key and the time at which it was read from the origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ValueId {
    pub(crate) key: Key,
    pub(crate) created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Value(ValueId),
    NotFound,
    Failed,
    Panicked,
    Cancelled,
    /// The call exceeded `CALLER_TIMEOUT`, which is much longer than any load.
    TimedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum WriteTarget {
    Key(Key),
    Tag(u32),
    All(Function),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum WriteKind {
    Invalidate,
    Expire,
    /// Inserts a value whose creation time is the start time of the write.
    Insert,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct WriteOperation {
    pub(crate) kind: WriteKind,
    pub(crate) target: WriteTarget,
    pub(crate) started_at: Timestamp,
    pub(crate) returned_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ResourceSample {
    pub(crate) resident_kib: u64,
    pub(crate) task_count: u64,
    pub(crate) entries: u64,
    pub(crate) loads_running: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    Read {
        key: Key,
        started_at: Timestamp,
        outcome: Outcome,
    },
    Write(WriteOperation),
    Sample(ResourceSample),
    RuntimeShutdown,
    /// An interval in which a write may not be delivered to other nodes.
    FaultInterval {
        started_at: Timestamp,
        ended_at: Timestamp,
    },
    /// A fault was injected, or the Redis topology was changed.
    FaultInjected,
    /// The loads and permits still registered after all runtimes shut down, and the statistics.
    End {
        leaked_count: u64,
        statistics: String,
    },
}

static OUTPUT: LazyLock<Mutex<BufWriter<Stdout>>> =
    LazyLock::new(|| BufWriter::new(stdout()).into());

impl Event {
    /// Writes this event to standard output. Exits the process if the pipe is closed.
    pub(crate) fn write_line(&self) {
        let line = serde_json::to_string(self).expect("an event is plain data");
        let mut output = OUTPUT.lock().unwrap();
        let is_last = matches!(self, Event::End { .. });
        if writeln!(output, "{line}").is_err() || (is_last && output.flush().is_err()) {
            std::process::exit(1);
        }
    }
}
