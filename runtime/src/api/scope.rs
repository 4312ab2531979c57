//! [`refresh`], [`bypass`] and [`observe`], which apply to the cached calls that a future makes.

use std::sync::Arc;

use crate::context::{CallContext, CallMode, Observation, Observer};

/// Runs `future` so that every cached call in it reloads its value and stores the result.
///
/// Nested calls reload too, once for each key, except those of an `untracked` function. Other callers
/// are served the old value meanwhile. If the load fails, this caller gets the error and the old value
/// is kept. Tasks that `future` spawns are not affected.
///
/// # Cancel safety
///
/// As for the cached calls themselves: a spawned load continues, and an inline load is cancelled.
///
/// ```
/// use stampede_cached::{refresh, stampede_cached};
///
/// #[stampede_cached(ttl = "60s", skip(source))]
/// async fn price(source: u32) -> u32 {
///     source
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// assert_eq!(price(1).await, 1);
/// assert_eq!(refresh(price(2)).await, 2);
/// assert_eq!(price(3).await, 2);
/// # }
/// ```
pub async fn refresh<F: Future>(future: F) -> F::Output {
    create_context_in_mode(CallMode::Refresh).run(future).await
}

/// Runs `future` so that the cached calls in it, including nested ones, neither read nor write the cache.
///
/// Each runs its body directly, with no `timeout` or `origin`. Use it inside a transaction, whose
/// reads must not be visible to other callers. It overrides [`refresh`]. Tasks that `future` spawns are not affected.
///
/// ```
/// use stampede_cached::{bypass, stampede_cached};
///
/// #[stampede_cached(ttl = "60s", skip(source))]
/// async fn price(source: u32) -> u32 {
///     source
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// assert_eq!(price(1).await, 1);
/// assert_eq!(bypass(price(2)).await, 2);
/// assert_eq!(price(3).await, 1);
/// # }
/// ```
pub async fn bypass<F: Future>(future: F) -> F::Output {
    create_context_in_mode(CallMode::Bypass).run(future).await
}

/// Runs `future`, and reports how the cached calls that it made were served.
///
/// Calls made by a cached function's body belong to that load, and are not included.
///
/// ```
/// use stampede_cached::{Served, observe, stampede_cached};
///
/// #[stampede_cached(ttl = "60s")]
/// async fn price() -> u32 {
///     5
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// price().await;
/// tokio::time::sleep(std::time::Duration::from_secs(20)).await;
///
/// let (_, observation) = observe(price()).await;
/// assert_eq!(observation.count(Served::Hit), 1);
/// assert_eq!(observation.age().as_secs(), 20);
/// assert_eq!(observation.fresh_for().map(|remaining| remaining.as_secs()), Some(40));
/// # }
/// ```
pub async fn observe<F: Future>(future: F) -> (F::Output, Observation) {
    let (context, observer) = create_observed_context();
    let output = context.run(future).await;
    (output, observer.get_observation())
}

/// [`refresh`] for the cached calls that `call` makes on this thread.
///
/// ```
/// # #[stampede_cached::stampede_cached(ttl = "60s", skip(source))]
/// # fn get_price(source: u32) -> u32 { source }
/// assert_eq!(get_price(1), 1);
/// assert_eq!(stampede_cached::refresh_sync(|| get_price(2)), 2);
/// ```
pub fn refresh_sync<R>(call: impl FnOnce() -> R) -> R {
    create_context_in_mode(CallMode::Refresh).enter(call)
}

/// [`bypass`] for the cached calls that `call` makes on this thread.
///
/// ```
/// # #[stampede_cached::stampede_cached(ttl = "60s", skip(source))]
/// # fn get_price(source: u32) -> u32 { source }
/// assert_eq!(stampede_cached::bypass_sync(|| get_price(1)), 1);
/// assert_eq!(get_price(2), 2);
/// ```
pub fn bypass_sync<R>(call: impl FnOnce() -> R) -> R {
    create_context_in_mode(CallMode::Bypass).enter(call)
}

/// [`observe`] for the cached calls that `call` makes on this thread.
///
/// ```
/// # #[stampede_cached::stampede_cached(ttl = "60s")]
/// # fn get_price() -> u32 { 5 }
/// let (_, observation) = stampede_cached::observe_sync(get_price);
/// assert_eq!(observation.served(), Some(stampede_cached::Served::Miss));
/// ```
pub fn observe_sync<R>(call: impl FnOnce() -> R) -> (R, Observation) {
    let (mut context, observer) = create_observed_context();
    let output = context.enter(call);
    (output, observer.get_observation())
}

fn create_observed_context() -> (CallContext, Arc<Observer>) {
    let context = CallContext::get_current();
    let observer = Arc::new(Observer::with_parent(context.observer.clone()));
    (CallContext { observer: Some(observer.clone()), ..context }, observer)
}

fn create_context_in_mode(mode: CallMode) -> CallContext {
    let context = CallContext::get_current();
    // A new scope is not inherited, so it reloads even the keys that an enclosing one has reloaded.
    let inherited_since = context.inherited_since.filter(|_| mode < context.mode);
    CallContext { mode: context.mode.max(mode), inherited_since, ..context }
}
