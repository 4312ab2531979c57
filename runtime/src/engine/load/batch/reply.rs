//! The channel through which batch loads give a call the results of the keys that it leads.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::Waker;

use atomic_waker::AtomicWaker;

use crate::engine::load::{CommittedLoad, LoadResult, ResultInfo};
use crate::types::{ErasedError, ErasedValue};

pub(in crate::engine) enum Reply {
    /// The end of the load of the call's key at this index.
    Committed(usize, CommittedLoad<()>),
    /// A spawned chunk's own error. It precedes the results of that chunk's keys.
    Error(ErasedError),
    /// A chunk's rows that belong to no entry. They precede the results of that chunk's keys.
    ExtraRows(ErasedValue),
}

pub(in crate::engine) struct ReplyChannel {
    sender: Sender<Reply>,
    waker: AtomicWaker,
}

impl ReplyChannel {
    pub(in crate::engine) fn new() -> (Arc<Self>, Receiver<Reply>) {
        let (sender, receiver) = channel();
        (Arc::new(ReplyChannel { sender, waker: AtomicWaker::new() }), receiver)
    }

    pub(in crate::engine) fn register_waker(&self, waker: &Waker) {
        self.waker.register(waker);
    }

    /// The reply is dropped if the call has ended.
    pub(in crate::engine) fn send(&self, reply: Reply) {
        if self.sender.send(reply).is_ok() {
            self.waker.wake();
        }
    }
}

/// The duty to tell one key's leader how its load ended. Dropping it reports a cancellation.
pub(in crate::engine) struct ReplySlot {
    channel: Arc<ReplyChannel>,
    index: usize,
    is_sent: bool,
}

impl ReplySlot {
    pub(in crate::engine) fn new(channel: Arc<ReplyChannel>, index: usize) -> Self {
        ReplySlot { channel, index, is_sent: false }
    }

    pub(super) fn get_channel(&self) -> &Arc<ReplyChannel> {
        &self.channel
    }

    pub(super) fn send_result(mut self, committed: CommittedLoad<()>) {
        self.is_sent = true;
        self.channel.send(Reply::Committed(self.index, committed));
    }
}

impl Drop for ReplySlot {
    fn drop(&mut self) {
        if !self.is_sent {
            let (output, info) = (LoadResult::Cancelled.into(), ResultInfo::create_empty());
            let cancelled = CommittedLoad { output, info, is_leader_removed: false };
            self.channel.send(Reply::Committed(self.index, cancelled));
        }
    }
}
