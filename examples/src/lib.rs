//! The baseline that the examples compare the attribute with.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// A single-value TTL cache with no stampede protection: every caller that misses runs a load.
///
/// ```
/// # use std::time::Duration;
/// # use stampede_cached_examples::PlainCache;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let cache = PlainCache::new(Duration::from_secs(60));
/// assert_eq!(cache.get_or_load(async { Ok::<_, ()>(1) }).await, Ok(1));
/// assert_eq!(cache.get_or_load(async { Ok::<_, ()>(2) }).await, Ok(1));
///
/// cache.clear();
/// assert_eq!(cache.get_or_load(async { Ok::<_, ()>(3) }).await, Ok(3));
/// # }
/// ```
#[derive(Debug)]
pub struct PlainCache<T> {
    ttl: Duration,
    entry: Mutex<Option<(T, Instant)>>,
}

impl<T: Clone> PlainCache<T> {
    /// Creates an empty cache whose value expires after `ttl`.
    pub fn new(ttl: Duration) -> Self {
        let entry = Mutex::new(None);
        Self { ttl, entry }
    }

    /// Returns the value if it is fresh; otherwise awaits `load` and stores its success.
    pub async fn get_or_load<E>(&self, load: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        if let Some((value, stored_at)) = &*self.lock_entry()
            && stored_at.elapsed() < self.ttl
        {
            return Ok(value.clone());
        }
        let value = load.await?;
        *self.lock_entry() = Some((value.clone(), Instant::now()));
        Ok(value)
    }

    /// Removes the value.
    pub fn clear(&self) {
        *self.lock_entry() = None;
    }

    fn lock_entry(&self) -> MutexGuard<'_, Option<(T, Instant)>> {
        self.entry.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
