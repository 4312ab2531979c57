//! A set of items that are polled by hand, each with its own waker, so that a poll of the set costs
//! time only for the items that were woken.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use atomic_waker::AtomicWaker;

use super::sync::Mutex;

/// An item keeps its index until it is removed, and an index is never reused.
pub(crate) struct PollSet<T> {
    slots: Vec<Option<(T, Arc<SlotWaker>)>>,
    item_count: usize,
    queue: Arc<ReadyQueue>,
}

#[derive(Default)]
struct ReadyQueue {
    indices: Mutex<Vec<usize>>,
    owner: AtomicWaker,
}

struct SlotWaker {
    index: usize,
    is_queued: AtomicBool,
    queue: Arc<ReadyQueue>,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_queued.swap(true, SeqCst) {
            self.queue.indices.lock().push(self.index);
            self.queue.owner.wake();
        }
    }
}

impl<T> Default for PollSet<T> {
    fn default() -> Self {
        PollSet { slots: Vec::new(), item_count: 0, queue: Arc::default() }
    }
}

impl<T> PollSet<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.item_count == 0
    }

    /// Adds an item for the next call of `poll_woken`, without waking the owner.
    pub(crate) fn push(&mut self, item: T) {
        let (index, queue) = (self.slots.len(), self.queue.clone());
        let waker = SlotWaker { index, is_queued: AtomicBool::new(true), queue };
        self.slots.push(Some((item, Arc::new(waker))));
        self.item_count += 1;
        self.queue.indices.lock().push(index);
    }

    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.slots[index].as_mut().map(|(item, _)| item)
    }

    pub(crate) fn remove(&mut self, index: usize) {
        if self.slots[index].take().is_some() {
            self.item_count -= 1;
        }
    }

    pub(crate) fn wake(&self, index: usize) {
        if let Some((_, waker)) = &self.slots[index] {
            waker.wake_by_ref();
        }
    }

    /// Polls each woken item once, in the order of their indices, and removes those that are ready.
    pub(crate) fn poll_woken(
        &mut self,
        cx: &Context<'_>,
        mut poll_item: impl FnMut(usize, &mut T, &mut Context<'_>) -> Poll<()>,
    ) {
        self.queue.owner.register(cx.waker());
        let mut indices = std::mem::take(&mut *self.queue.indices.lock());
        indices.sort_unstable();
        for index in indices {
            let Some((item, waker)) = &mut self.slots[index] else { continue };
            waker.is_queued.store(false, SeqCst);
            let waker = Waker::from(waker.clone());
            if poll_item(index, item, &mut Context::from_waker(&waker)).is_ready() {
                self.remove(index);
            }
        }
    }
}
