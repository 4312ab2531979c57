//! [`isolate`].

use std::fmt;
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::registry::Registry;

/// Gives the current tokio runtime private, empty, local caches until the guard is dropped.
///
/// Caches are statics, so tests that run in parallel would otherwise see each other's values. Tags,
/// statistics, the settings of [`get_control`](crate::get_control) and the state of each
/// [`Origin`](crate::Origin) are private too. Caches start enabled, whatever `STAMPEDE_CACHED_MODE` is.
///
/// ```
/// use stampede_cached::{isolate, stampede_cached};
///
/// #[stampede_cached(ttl = "60s", skip(source))]
/// async fn get_greeting(source: &str) -> String {
///     source.to_owned()
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// assert_eq!(get_greeting("real").await, "real");
/// let _guard = isolate();
/// assert_eq!(get_greeting("mock").await, "mock");
/// # }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn isolate() -> Isolation {
    let runtime = Handle::try_current().expect(
        "stampede_cached::isolate() applies to the current tokio runtime; call it inside the async test",
    );
    Isolation(Registry::begin_isolation(runtime.id()))
}

/// The guard that [`isolate`] returns.
#[must_use = "isolation ends when this is dropped; bind it with `let _guard = isolate();`"]
pub struct Isolation(Arc<Registry>);

impl Drop for Isolation {
    fn drop(&mut self) {
        self.0.end_isolation();
    }
}

impl fmt::Debug for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Isolation").finish_non_exhaustive()
    }
}
