//! [`propagate_task_local`].

use tokio::task::LocalKey;

use crate::engine::register_task_local;

/// Gives every spawned load and refresh the value that its caller had for the task-local `key`.
///
/// Call it once at startup. A load runs in a task of its own, which otherwise has no task-locals. If the
/// caller had no value, the load has none. Nested calls see the value too.
///
/// It adds nothing to cache keys: a function whose result depends on the task-local must read it in its
/// `key` option.
///
/// ```
/// use stampede_cached::{propagate_task_local, stampede_cached};
///
/// tokio::task_local! { static TENANT: u32; }
///
/// #[stampede_cached(ttl = "60s", key = (TENANT.get(), id))]
/// async fn get_row(id: u64) -> String {
///     format!("row {id} of tenant {}", TENANT.get())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// propagate_task_local(&TENANT);
/// assert_eq!(TENANT.scope(3, get_row(7)).await, "row 7 of tenant 3");
/// # }
/// ```
pub fn propagate_task_local<T: Clone + Send + Sync>(key: &'static LocalKey<T>) {
    register_task_local(key);
}
