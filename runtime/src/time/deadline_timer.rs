//! A timer for futures that are polled by hand.

use std::pin::Pin;
use std::task::Context;

use tokio::task::unconstrained;
use tokio::time::Sleep;

use super::{Timestamp, clock};
use crate::support::task::RuntimeId;

/// Wakes a task at a deadline. It allocates nothing until a deadline is set, and never fires without
/// a runtime.
#[derive(Default)]
pub(crate) struct DeadlineTimer(Option<ArmedTimer>);

struct ArmedTimer {
    deadline: Timestamp,
    runtime: RuntimeId,
    sleep: Pin<Box<Sleep>>,
}

impl DeadlineTimer {
    /// Wakes the task of `cx` at `deadline`, or at once if that has passed. `Timestamp::MAX` clears
    /// the timer.
    pub(crate) fn set_deadline(&mut self, deadline: Timestamp, cx: &mut Context<'_>) {
        let runtime = (deadline != Timestamp::MAX).then(RuntimeId::get_current).flatten();
        let Some(runtime) = runtime else {
            self.0 = None;
            return;
        };
        // A `Sleep` belongs to one runtime, and the future may have moved to another.
        self.0.take_if(|timer| (timer.deadline, timer.runtime) != (deadline, runtime));
        let timer = self.0.get_or_insert_with(|| {
            let duration = deadline.saturating_duration_since(clock::now());
            ArmedTimer { deadline, runtime, sleep: Box::pin(tokio::time::sleep(duration)) }
        });
        // A `Sleep` that is polled over the task's budget wakes the task without registering.
        if Pin::new(&mut unconstrained(&mut timer.sleep)).poll(cx).is_ready() {
            self.0 = None;
            cx.waker().wake_by_ref();
        }
    }
}
