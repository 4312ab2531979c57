//! The future that a write operation returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::types::Error;

type Acknowledgement = Pin<Box<dyn Future<Output = Result<(), Error>> + Send + Sync>>;

/// An invalidation, expiry or insert that has already taken effect in this process.
///
/// Await it to learn whether Redis has the write too. For a local cache it is ready at once.
///
/// # Cancel safety
///
/// The write is delivered whether this future is awaited or dropped.
///
/// # Examples
///
/// ```
/// # use stampede_cached::Cache;
/// static USERS: Cache<u64, String> = Cache::new();
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), stampede_cached::Error> {
/// USERS.invalidate(&7);
/// USERS.invalidate(&8).await?;
/// # Ok(()) }
/// ```
pub struct Delivery(Option<Acknowledgement>);

impl Delivery {
    /// A write that concerns this process only.
    pub(crate) fn local() -> Self {
        Self(None)
    }

    pub(crate) fn from_acknowledgement(
        acknowledgement: impl Future<Output = Result<(), Error>> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Box::pin(acknowledgement)))
    }
}

impl Future for Delivery {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Some(acknowledgement) => acknowledgement.as_mut().poll(cx),
            None => Poll::Ready(Ok(())),
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("is_remote", &self.0.is_some()).finish()
    }
}
