//! Copying a caller's task-locals into the loads that it spawns.

use std::ptr;

use tokio::task::LocalKey;

use super::LoaderFuture;
use crate::support::once_list::OnceList;

/// Every task-local that was given to `propagate_task_local`.
static TASK_LOCALS: OnceList<Box<dyn TaskLocal>> = OnceList::new();

trait TaskLocal: Send + Sync {
    fn get_address(&self) -> usize;

    /// The current task's value, if it has one.
    fn capture_value(&self) -> Option<Box<dyn CapturedValue>>;
}

trait CapturedValue: Send + Sync {
    fn wrap_body(&self, body: LoaderFuture) -> LoaderFuture;
}

impl<T: Clone + Send + Sync> TaskLocal for &'static LocalKey<T> {
    fn get_address(&self) -> usize {
        ptr::from_ref::<LocalKey<T>>(self).addr()
    }

    fn capture_value(&self) -> Option<Box<dyn CapturedValue>> {
        Some(Box::new((*self, self.try_with(T::clone).ok()?)))
    }
}

impl<T: Clone + Send + Sync> CapturedValue for (&'static LocalKey<T>, T) {
    fn wrap_body(&self, body: LoaderFuture) -> LoaderFuture {
        Box::pin(self.0.scope(self.1.clone(), body))
    }
}

pub(crate) fn register_task_local<T: Clone + Send + Sync>(key: &'static LocalKey<T>) {
    TASK_LOCALS.find_or_push(|other| other.get_address() == key.get_address(), || Box::new(key));
}

/// The values that one caller had for the registered task-locals.
pub(super) struct TaskLocals(Vec<Box<dyn CapturedValue>>);

impl TaskLocals {
    pub(super) fn capture() -> Self {
        TaskLocals(TASK_LOCALS.iter().filter_map(|task_local| task_local.capture_value()).collect())
    }

    pub(super) fn wrap_body(&self, body: LoaderFuture) -> LoaderFuture {
        self.0.iter().fold(body, |body, value| value.wrap_body(body))
    }
}
