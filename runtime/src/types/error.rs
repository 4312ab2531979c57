//! The errors that originate in this library.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// Why a call got no result from its own function.
///
/// It becomes the function's error through `map_error = |e| ..` or else through `From`, which covers
/// `anyhow`, `eyre`, `Box<dyn Error>`, [`io::Error`] and an enum with a `#[from]` variant.
///
/// ```
/// use stampede_cached::{Error, stampede_cached};
///
/// #[stampede_cached(ttl = "60s", timeout = "2s")]
/// async fn report() -> anyhow::Result<String> {
///     std::future::pending().await
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let error = report().await.unwrap_err();
/// assert!(matches!(error.downcast_ref(), Some(Error::Timeout)));
/// # }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The load ran for `timeout` and was cancelled.
    Timeout,
    /// The caller waited for `max_wait`, or the [`Origin`](crate::Origin)'s queue was full.
    Busy {
        /// The delay after which a retry is likely to succeed.
        retry_after: Duration,
    },
    /// The [`Origin`](crate::Origin)'s circuit breaker is open.
    CircuitOpen {
        /// The delay until the circuit breaker admits another load.
        retry_after: Duration,
    },
    /// This caller's load was cancelled, because it stalled or its runtime shut down, and no
    /// replacement load succeeded.
    Abandoned,
    /// Another caller's load failed. This is a copy of that error's message and sources.
    Shared(Description),
    /// A write operation has taken effect in this process, but Redis has not confirmed it. It is replayed, as
    /// an invalidation, when Redis can be reached.
    Undelivered,
    /// The value was not inserted, because the cache already contains `limit` values that were inserted
    /// before its function's first call.
    TooManyInserts {
        /// The most values that a cache keeps before it knows its `capacity`.
        limit: usize,
    },
}

impl Error {
    /// The delay before a retry, where that is known: the value for a `Retry-After` header.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Error::Busy { retry_after } | Error::CircuitOpen { retry_after } => Some(*retry_after),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Timeout => f.write_str("the load timed out"),
            Error::Busy { retry_after } => {
                write!(f, "the origin is busy; retry in {retry_after:.0?}")
            }
            Error::CircuitOpen { retry_after } => {
                write!(f, "the origin's circuit breaker is open; retry in {retry_after:.0?}")
            }
            Error::Abandoned => f.write_str(
                "the load was cancelled because it stalled or its runtime shut down, and no other load succeeded",
            ),
            Error::Shared(description) => description.fmt(f),
            Error::Undelivered => {
                f.write_str("Redis has not confirmed the write operation; it will be replayed")
            }
            Error::TooManyInserts { limit } => write!(
                f,
                "the value was not inserted: a cache keeps at most {limit} values before its \
                 function's first call; call the function once, so that `capacity` applies"
            ),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Error::Shared(description) => description.source(),
            _ => None,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Timeout => io::ErrorKind::TimedOut,
            Error::Busy { .. } | Error::CircuitOpen { .. } => io::ErrorKind::ResourceBusy,
            Error::Shared(description) => description.kind,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

/// The message of an error, with the messages of its sources behind [`source`](StdError::source).
#[doc(alias = "SharedError")]
#[derive(Clone, Debug)]
pub struct Description {
    message: Arc<str>,
    cause: Option<Arc<Description>>,
    kind: io::ErrorKind,
}

impl Description {
    pub(crate) fn new(message: &dyn fmt::Display, cause: Option<&dyn StdError>) -> Self {
        Description {
            message: message.to_string().into(),
            cause: cause.map(|cause| Arc::new(Description::new(&cause, cause.source()))),
            kind: io::ErrorKind::Other,
        }
    }

    pub(crate) fn with_io_kind(self, kind: io::ErrorKind) -> Self {
        Description { kind, ..self }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Description {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// A setting that was rejected, and changed nothing. The message names the value and the valid range.
///
/// ```
/// let error = stampede_cached::get_control("users").set_capacity(0).unwrap_err();
/// assert!(error.to_string().contains("`capacity` of \"users\" cannot be 0"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError(String);

impl SettingError {
    pub(crate) fn new(message: String) -> Self {
        SettingError(message)
    }
}

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl StdError for SettingError {}
