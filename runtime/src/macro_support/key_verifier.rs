//! Compares the key that a spawned task evaluates with the key that its caller evaluated.
//!
//! The `key` expression may contain `?`, `return` and `.await`. So the expansion evaluates it in an
//! async block whose output type is the function's. That block calls [`KeyVerifier::compare_key`] and
//! then never completes. If it completes or panics instead, the key could not be evaluated in the task.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::OnceLock;
use std::task::{Context, Poll, Waker};

use super::specialization::TypeProbe;
use crate::engine::{ExpectedKey, take_expected_key};
use crate::support::panic::contain_panic;
use crate::types::KeyRef;

/// The verification of one load's key.
pub struct KeyVerifier {
    expected_key: ExpectedKey,
    is_same_key: OnceLock<bool>,
}

/// Makes the compiler infer that the probe represents the owned type of `key`.
#[inline]
pub fn infer_key_type<K>(_: TypeProbe<K>, _key: &impl KeyRef<Key = K>) {}

impl KeyVerifier {
    /// Returns `None` unless this is the start of a spawned load.
    pub fn take() -> Option<Self> {
        Some(KeyVerifier { expected_key: take_expected_key()?, is_same_key: OnceLock::new() })
    }

    /// Records whether `key`, as evaluated in the task, equals the caller's.
    pub fn compare_key<K>(&self, _: TypeProbe<K>, key: &impl KeyRef<Key = K>) {
        self.is_same_key.get_or_init(|| self.expected_key.equals(key));
    }

    /// Runs `evaluate_key`, and returns whether it produced the caller's key.
    pub async fn verify(&self, evaluate_key: impl Future) -> bool {
        let mut evaluate_key = pin!(evaluate_key);
        poll_fn(|cx| self.poll_verify(evaluate_key.as_mut(), cx)).await
    }

    /// Like `verify`, for a key with no visible `.await`. If a macro in it suspends, the result is false.
    pub fn verify_now(&self, evaluate_key: impl Future) -> bool {
        self.poll_verify(pin!(evaluate_key), &mut Context::from_waker(Waker::noop()))
            == Poll::Ready(true)
    }

    fn poll_verify(&self, evaluate_key: Pin<&mut impl Future>, cx: &mut Context<'_>) -> Poll<bool> {
        let is_pending = contain_panic(|| evaluate_key.poll(cx).is_pending());
        match (is_pending, self.is_same_key.get()) {
            (Some(true), Some(is_same_key)) => Poll::Ready(*is_same_key),
            (Some(true), None) => Poll::Pending,
            (Some(false) | None, _) => Poll::Ready(false),
        }
    }
}
