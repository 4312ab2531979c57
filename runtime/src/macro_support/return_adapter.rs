//! Converts between a function's return type and the engine's type-erased results.

use crate::engine::{CallResult, FunctionCapabilities, LoadOutput, LoadResult};
use crate::registry::FunctionRole;
use crate::types::{
    CachedResult, Description, ErasedSharedError, Error, Value, downcast_result, erase_result,
};

/// The common form of every return type. A plain value is `Ok(Some(_))`.
pub(super) type NormalizedResult<T, E> = Result<Option<T>, E>;

/// The conversions for one return type `R`, with value type `T` and error type `E`.
///
/// The probes in `return_probes` select each function pointer at compile time.
pub struct ReturnAdapter<R, T, E> {
    pub(super) to_result: fn(R) -> NormalizedResult<T, E>,
    pub(super) from_result: fn(NormalizedResult<T, E>) -> R,
    /// Whether `R` is a `Result`.
    pub(super) is_result: bool,
    /// Whether `R` is an `Option` or a `Result` of one.
    pub(super) has_option: bool,
    /// Tests whether an error means "not found".
    pub(super) is_not_found: Option<fn(&E) -> bool>,
    /// Builds the `not_found` unit variant.
    pub(super) create_not_found: Option<fn() -> E>,
    pub(super) sharing: ErrorSharing<E>,
    /// Whether `negative` applies to every error, because `R` has no other "not found" result.
    pub(super) caches_all_errors: bool,
    /// `map_error`, or else `From`.
    pub(super) convert: Option<ConvertErrorFn<E>>,
}

/// Creates a function's [`ReturnAdapter`]. As a constant function pointer, it costs a hit nothing.
pub(super) type AdapterFactory<R, T, E> = fn() -> ReturnAdapter<R, T, E>;

/// Copies an error: `Clone::clone`, or the `share_errors` closure.
pub(super) type CloneErrorFn<E> = fn(&E) -> E;

/// Returns the message and sources of an error.
pub(super) type FormatErrorFn<E> = fn(&E) -> Description;

/// Converts this library's error: `From::from`, or the `map_error` closure.
pub(super) type ConvertErrorFn<E> = fn(Error) -> E;

/// How the waiters of a failed load obtain its error.
pub(super) enum ErrorSharing<E> {
    /// The error is not shared: each waiter loads again.
    Disabled,
    /// Each waiter receives a copy of the error.
    Clone(CloneErrorFn<E>, ErrorEraser<E>),
    /// Each waiter receives [`Error::Shared`], converted to `E`.
    Message(FormatErrorFn<E>, ConvertErrorFn<E>),
}

/// Stores an error where other threads can copy it.
pub struct ErrorEraser<E> {
    pub(super) erase: fn(E) -> ErasedSharedError,
    /// Copies the error that `erase` stored.
    pub(super) copy_erased: fn(&ErasedSharedError, CloneErrorFn<E>) -> E,
}

/// Converts a cache hit to the function's return type.
///
/// `create_adapter` is not a function pointer here, so that the call is inlined in any codegen unit.
#[inline]
pub fn convert_hit<R, T, E>(
    create_adapter: impl Fn() -> ReturnAdapter<R, T, E>,
    cached_result: CachedResult<T>,
) -> R {
    match cached_result {
        CachedResult::Value(value) => (create_adapter().from_result)(Ok(Some(value))),
        other => convert_negative_hit(&create_adapter, other),
    }
}

#[cold]
#[inline(never)]
fn convert_negative_hit<R, T, E>(
    create_adapter: &dyn Fn() -> ReturnAdapter<R, T, E>,
    cached_result: CachedResult<T>,
) -> R {
    create_adapter().convert_cached_result(cached_result)
}

impl<R, T: Value, E> ReturnAdapter<R, T, E> {
    /// Converts the body's result to the engine's load result.
    pub(super) fn classify_result(&self, result: R) -> LoadOutput<E> {
        let error = match (self.to_result)(result) {
            Ok(value) => {
                let cached_result = value.map_or(CachedResult::None, CachedResult::Value);
                return LoadResult::Loaded(erase_result(cached_result)).into();
            }
            Err(error) => error,
        };
        let result = match self.get_negative_result(&error) {
            Some(cached_result) => LoadResult::Loaded(erase_result(cached_result)),
            None => LoadResult::Failed(self.share_error(&error)),
        };
        LoadOutput { result, own_error: Some(error) }
    }

    /// Converts the engine's result for one call to the function's return type.
    pub(super) fn convert_call_result(&self, result: Result<CallResult, E>) -> R {
        match result {
            Ok(Ok(cached_result)) => self.convert_cached_result(downcast_result(cached_result)),
            Ok(Err(rejection)) => (self.from_result)(Err(self.convert_error(rejection))),
            Err(own_error) => (self.from_result)(Err(own_error)),
        }
    }
}

impl<R, T, E> ReturnAdapter<R, T, E> {
    pub(super) fn get_capabilities(&self, can_spawn: bool) -> FunctionCapabilities {
        FunctionCapabilities {
            can_spawn,
            is_synchronous: false,
            converts_errors: self.convert.is_some(),
            has_unshared_errors: self.is_result && matches!(self.sharing, ErrorSharing::Disabled),
            caches_errors: self.caches_all_errors,
            returns_option: self.has_option,
            has_not_found_variant: self.create_not_found.is_some(),
            is_batch: false,
        }
    }

    /// Describes a single-key function to a batch function that shares its cache.
    pub fn get_role(&self) -> FunctionRole {
        let has_variant = self.create_not_found.is_some();
        FunctionRole::Single {
            has_not_found_result: self.has_option || has_variant,
            stores_errors: self.caches_all_errors || self.is_not_found.is_some() && !has_variant,
        }
    }

    fn convert_cached_result(&self, cached_result: CachedResult<T>) -> R {
        (self.from_result)(match cached_result {
            CachedResult::Value(value) => Ok(Some(value)),
            CachedResult::None if self.has_option => Ok(None),
            // A batch function that shares the cache stores `None` for an absent key.
            CachedResult::None | CachedResult::NotFound => {
                self.create_not_found.map_or(Ok(None), |create_error| Err(create_error()))
            }
            CachedResult::Error(shared) => Err(self.copy_shared_error(&shared)),
        })
    }

    fn share_error(&self, error: &E) -> Option<ErasedSharedError> {
        match self.sharing {
            ErrorSharing::Disabled => None,
            ErrorSharing::Clone(clone_error, ErrorEraser { erase, .. }) => {
                Some(erase(clone_error(error)))
            }
            ErrorSharing::Message(format_error, _) => {
                Some(ErasedSharedError::new(format_error(error)))
            }
        }
    }

    fn copy_shared_error(&self, shared: &ErasedSharedError) -> E {
        match self.sharing {
            ErrorSharing::Clone(clone_error, ErrorEraser { copy_erased, .. }) => {
                copy_erased(shared, clone_error)
            }
            ErrorSharing::Message(_, convert) => {
                convert(Error::Shared(shared.downcast::<Description>().clone()))
            }
            ErrorSharing::Disabled => unreachable!("only `share_error` creates a shared error"),
        }
    }

    /// Returns the negative entry for a "not found" error, or `None` for any other error.
    fn get_negative_result(&self, error: &E) -> Option<CachedResult<T>> {
        if !self.is_not_found.is_some_and(|is_not_found| is_not_found(error)) {
            return None;
        }
        match self.create_not_found {
            Some(_) => Some(CachedResult::NotFound),
            None => self.share_error(error).map(CachedResult::Error),
        }
    }

    /// The options that reject calls do not compile without a conversion, so only [`Error::Abandoned`]
    /// can lack one. It then unwinds without the panic hook, because the usual cause is runtime shutdown.
    fn convert_error(&self, error: Error) -> E {
        match self.convert {
            Some(convert) => convert(error),
            None => std::panic::resume_unwind(Box::new(format!("stampede_cached: {error}"))),
        }
    }
}
