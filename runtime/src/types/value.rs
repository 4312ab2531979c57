//! The result of a load, in a form that can be stored and given to any caller.

use std::any::Any;
use std::sync::Arc;

/// A type that can be the `T` of a [`Cache`](crate::Cache).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "every caller gets a clone, on any thread",
    note = "a cached value must be `Clone + Send + Sync + 'static`; derive `Clone`, or return `Arc<{Self}>`"
)]
pub trait Value: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Value for T {}

/// A result that any caller of a key can be given.
#[derive(Clone)]
pub enum CachedResult<T> {
    /// A value.
    Value(T),
    /// The function's `None`.
    None,
    /// The `not_found` unit variant.
    NotFound,
    /// An error that can be shared.
    Error(ErasedSharedError),
}

impl<T> CachedResult<T> {
    #[inline]
    pub(crate) fn get_value(&self) -> Option<&T> {
        match self {
            CachedResult::Value(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn as_ref(&self) -> CachedResult<&T> {
        match self {
            CachedResult::Value(value) => CachedResult::Value(value),
            CachedResult::None => CachedResult::None,
            CachedResult::NotFound => CachedResult::NotFound,
            CachedResult::Error(error) => CachedResult::Error(error.clone()),
        }
    }

    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> CachedResult<U> {
        match self {
            CachedResult::Value(value) => CachedResult::Value(convert(value)),
            CachedResult::None => CachedResult::None,
            CachedResult::NotFound => CachedResult::NotFound,
            CachedResult::Error(error) => CachedResult::Error(error),
        }
    }
}

/// A shareable error with its type erased. The inner box keeps the pointer thin, and so every entry
/// small.
#[derive(Clone)]
pub struct ErasedSharedError(Arc<Box<dyn Any + Send + Sync>>);

impl ErasedSharedError {
    pub(crate) fn new(error: impl Any + Send + Sync) -> Self {
        ErasedSharedError(Arc::new(Box::new(error)))
    }

    pub(crate) fn downcast<E: Any>(&self) -> &E {
        self.0.downcast_ref().expect(TYPE_MISMATCH_MESSAGE)
    }
}

pub(crate) type ErasedValue = Arc<dyn Any + Send + Sync>;

pub(crate) type ErasedResult = CachedResult<ErasedValue>;

/// A body's own error, on its way from a spawned load to its leader.
pub(crate) type ErasedError = Box<dyn Any + Send>;

pub(crate) const TYPE_MISMATCH_MESSAGE: &str =
    "a cache serves one function, so its key, value and error types are fixed";

pub(crate) fn downcast_value<T: Any>(erased: &ErasedValue) -> &T {
    erased.downcast_ref().expect(TYPE_MISMATCH_MESSAGE)
}

pub(crate) fn erase_result<T: Value>(result: CachedResult<T>) -> ErasedResult {
    result.map(|value| Arc::new(value) as ErasedValue)
}

/// The last owner of a value takes it without a clone.
pub(crate) fn downcast_result<T: Value>(result: ErasedResult) -> CachedResult<T> {
    result.map(|value| Arc::unwrap_or_clone(value.downcast().expect(TYPE_MISMATCH_MESSAGE)))
}
