//! The spans and warnings of loads. None contains a key, a value or an error's text, which can quote
//! a key.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span, dispatcher};

use crate::stats::{LoadCause, LoadOutcome};
use crate::support::panic::contain_panic;
use crate::time::{LogRateLimiter, Timestamp};

/// A load's span, and the subscriber of the caller that started it.
pub(in crate::engine) struct LoadSpan {
    span: Span,
    /// A subscriber that was set for one thread does not follow a task to another.
    subscriber: Option<Dispatch>,
}

impl LoadSpan {
    /// A child of the caller's span.
    pub(in crate::engine) fn for_leader(cache: &str, cause: LoadCause) -> Self {
        LoadSpan::new(
            tracing::info_span!("cache_load", cache, cause = get_cause_name(cause)).or_current(),
        )
    }

    /// A root span that follows from the caller's, so that the caller's span can close.
    pub(in crate::engine) fn for_background(cache: &str, cause: LoadCause) -> Self {
        let span =
            tracing::info_span!(parent: None, "cache_load", cache, cause = get_cause_name(cause));
        span.follows_from(Span::current());
        LoadSpan::new(span)
    }

    fn new(span: Span) -> Self {
        let subscriber = dispatcher::get_default(|current| {
            (!current.is::<NoSubscriber>()).then(|| current.clone())
        });
        LoadSpan { span, subscriber }
    }

    pub(super) fn enter<R>(&self, run: impl FnOnce() -> R) -> R {
        let _default = self.subscriber.as_ref().map(dispatcher::set_default);
        self.span.in_scope(run)
    }
}

fn get_cause_name(cause: LoadCause) -> &'static str {
    match cause {
        LoadCause::Miss => "miss",
        LoadCause::EarlyRefresh => "early",
        LoadCause::Stale => "stale",
        LoadCause::RefreshAhead => "timer",
    }
}

/// The state of one cache's warnings. A subscriber is user code, so its panics are contained.
#[derive(Default)]
pub(in crate::engine) struct LoadLog {
    failure_limiter: LogRateLimiter,
    has_warned_of_unshared_errors: AtomicBool,
}

impl LoadLog {
    /// For a failure that no caller is given.
    pub(super) fn report_hidden_failure(&self, cache: &str, failure: LoadOutcome, now: Timestamp) {
        contain_panic(|| {
            if self.failure_limiter.try_acquire(now) {
                tracing::warn!(cache, ?failure, "a background load failed");
            } else {
                tracing::debug!(cache, ?failure, "a background load failed");
            }
        });
    }

    pub(super) fn report_unshared_errors(&self, cache: &str) {
        if !self.has_warned_of_unshared_errors.swap(true, Relaxed) {
            contain_panic(|| {
                tracing::warn!(
                    cache,
                    "loads keep failing with an error that cannot be shared, so each waiting caller \
                     loads again; add `share_errors` to the attribute to serve them all with one load"
                );
            });
        }
    }
}
