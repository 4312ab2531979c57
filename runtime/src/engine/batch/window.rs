//! `window`: merging the misses and the refreshes of concurrent calls into one load.
//!
//! The first call spawns a task that waits until the window's time has passed or it has `max_size`
//! keys. A later call with the same group key adds its keys. The task then runs the first call's body.

use std::collections::HashMap;
use std::future::poll_fn;
use std::mem::DropGuard;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::spawn::LoadTask;
use crate::engine::Engine;
use crate::engine::load::batch::Member;
use crate::support::sync::Mutex;
use crate::support::task::{RuntimeId, try_spawn_task};
use crate::time::{DeadlineTimer, clock};
use crate::types::ErasedKey;

#[derive(Clone)]
pub(crate) struct WindowOptions {
    pub(crate) duration: Duration,
    /// The parts of the key other than the id.
    pub(crate) group_key: ErasedKey,
}

/// The open windows of one cache. Its lock precedes that of a window, and no member is dropped under
/// either.
#[derive(Default)]
pub(in crate::engine) struct WindowTable(Mutex<HashMap<ErasedKey, Arc<Window>>>);

struct Window {
    runtime: Option<RuntimeId>,
    state: Mutex<WindowState>,
}

struct WindowState {
    members: Vec<Member>,
    waker: Option<Waker>,
}

impl Engine {
    pub(super) fn add_to_window(
        self: &Arc<Self>,
        members: Vec<Member>,
        options: WindowOptions,
        max_size: usize,
        task: LoadTask,
    ) {
        let WindowOptions { duration, group_key } = options;
        let (runtime, deadline) = (RuntimeId::get_current(), clock::now() + duration);
        let mut windows = self.batch_windows.0.lock();
        // Another runtime may be idle, so a call does not wait for a window there.
        if let Some(window) = windows.get(&group_key).filter(|window| window.runtime == runtime) {
            let mut state = window.state.lock();
            if state.members.len() < max_size {
                state.members.extend(members);
                let is_full = state.members.len() >= max_size;
                let waker = state.waker.take_if(|_| is_full);
                drop(state);
                drop(windows);
                return waker.into_iter().for_each(Waker::wake);
            }
        }
        let state = Mutex::new(WindowState { members, waker: None });
        let window = Arc::new(Window { runtime, state });
        let replaced = windows.insert(group_key.clone(), window.clone());
        drop(windows);
        drop(replaced);

        let (engine, open_window) = (self.clone(), window.clone());
        let registration =
            DropGuard::new(group_key, move |key| engine.batch_windows.remove(&key, &open_window));
        try_spawn_task(Box::pin(async move {
            let mut timer = DeadlineTimer::default();
            poll_fn(|cx| {
                if window.poll_full(cx, max_size).is_ready() || clock::now() >= deadline {
                    return Poll::Ready(());
                }
                timer.set_deadline(deadline, cx);
                Poll::Pending
            })
            .await;
            drop((registration, timer));
            let members = std::mem::take(&mut window.state.lock().members);
            task.run_load(members).await;
        }));
    }
}

impl WindowTable {
    /// Closes `window`, unless another has already replaced it.
    fn remove(&self, group_key: &ErasedKey, window: &Arc<Window>) {
        let _removed;
        let mut windows = self.0.lock();
        if windows.get(group_key).is_some_and(|current| Arc::ptr_eq(current, window)) {
            _removed = windows.remove_entry(group_key);
        }
    }
}

impl Window {
    fn poll_full(&self, cx: &Context<'_>, max_size: usize) -> Poll<()> {
        let mut waker = Some(cx.waker().clone());
        let mut state = self.state.lock();
        std::mem::swap(&mut state.waker, &mut waker);
        if state.members.len() >= max_size { Poll::Ready(()) } else { Poll::Pending }
    }
}
