//! The task that runs a flight's timers for the followers on one runtime.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use crate::engine::Engine;
use crate::support::task::try_spawn_task;
use crate::time::{DeadlineTimer, clock};
use crate::types::ErasedKey;

struct WatchdogTask {
    /// `None` once the flight has ended this task.
    engine: Option<Weak<Engine>>,
    key: ErasedKey,
    id: u64,
    timer: DeadlineTimer,
}

pub(super) fn spawn_watchdog(engine: &Arc<Engine>, key: &ErasedKey, id: u64) {
    let engine = Some(Arc::downgrade(engine));
    let mut task = WatchdogTask { engine, key: key.clone(), id, timer: DeadlineTimer::default() };
    try_spawn_task(Box::pin(poll_fn(move |cx| task.poll(cx))));
}

impl WatchdogTask {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (mut waker, now) = (Some(cx.waker().clone()), clock::now());
        let deadline = self.engine.as_ref().and_then(Weak::upgrade).and_then(|engine| {
            engine.flights.with_key_lock(&self.key, |flight, deferred| {
                flight.poll_watchdog(self.id, now, &mut waker, deferred)
            })
        });
        let Some(deadline) = deadline else {
            self.engine = None;
            return Poll::Ready(());
        };
        self.timer.set_deadline(deadline, cx);
        Poll::Pending
    }
}

impl Drop for WatchdogTask {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.as_ref().and_then(Weak::upgrade) {
            engine.flights.with_key_lock(&self.key, |flight, deferred| {
                flight.report_lost_watchdog(self.id, deferred)
            });
        }
    }
}
