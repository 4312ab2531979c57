//! Probes the return type and its error type, and builds the [`ReturnAdapter`].

use std::convert::{Infallible, identity};
use std::error::Error as StdError;
use std::fmt::{self, Display};
use std::io;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError};

use super::return_adapter::{
    CloneErrorFn, ConvertErrorFn, ErrorEraser, ErrorSharing, FormatErrorFn, NormalizedResult,
    ReturnAdapter,
};
use super::specialization::{False, True, TypeBool, TypeProbe, specialize};
use crate::api::Cache;
use crate::policy::ValueFn;
use crate::types::ErasedSharedError;
use crate::types::KeyRef;
use crate::types::downcast_value;
use crate::types::{Description, Error};

#[allow(missing_docs)]
impl<R, T, E> ReturnAdapter<R, T, E> {
    #[inline]
    fn new(
        is_result: bool,
        has_option: bool,
        to_result: fn(R) -> NormalizedResult<T, E>,
        from_result: fn(NormalizedResult<T, E>) -> R,
    ) -> Self {
        ReturnAdapter {
            to_result,
            from_result,
            is_result,
            has_option,
            is_not_found: None,
            create_not_found: None,
            sharing: ErrorSharing::Disabled,
            caches_all_errors: false,
            convert: None,
        }
    }

    pub fn probe_value(&self) -> TypeProbe<T> {
        TypeProbe::NEW
    }

    pub fn probe_error(&self) -> TypeProbe<E> {
        TypeProbe::NEW
    }

    /// Returns the probe of the `Cache` type that the function requires.
    pub fn probe_cache<Q: KeyRef>(&self, _: &Q) -> TypeProbe<Cache<Q::Key, T>> {
        TypeProbe::NEW
    }

    /// Infers the parameter type of a closure over the value, such as `weight`, and erases it.
    pub fn erase_value_fn<M>(
        &self,
        value_fn: impl Fn(&T) -> M + Send + Sync + 'static,
    ) -> Option<ValueFn<M>>
    where
        T: 'static,
    {
        Some(Box::new(move |value| value_fn(downcast_value(value))))
    }

    /// Infers the signature of a `share_errors` closure.
    pub fn coerce_error_cloner(
        &self,
        clone_error: CloneErrorFn<E>,
    ) -> (Option<CloneErrorFn<E>>, True) {
        (Some(clone_error), True)
    }

    /// Infers the signature of a `map_error` closure.
    pub fn coerce_error_converter(
        &self,
        convert: ConvertErrorFn<E>,
    ) -> (Option<ConvertErrorFn<E>>, True) {
        (Some(convert), True)
    }

    #[inline]
    pub fn with_not_found_predicate(mut self, is_not_found: fn(&E) -> bool) -> Self {
        self.is_not_found = Some(is_not_found);
        self
    }

    /// `not_found` as a unit variant, which is constructed for each caller.
    #[inline]
    pub fn with_not_found_variant(
        mut self,
        create_error: fn() -> E,
        is_not_found: fn(&E) -> bool,
    ) -> Self {
        self.create_not_found = Some(create_error);
        self.with_not_found_predicate(is_not_found)
    }

    #[inline]
    pub fn with_error_converter(mut self, convert: Option<ConvertErrorFn<E>>) -> Self {
        self.convert = convert;
        self
    }

    #[inline]
    pub fn with_error_cloner(
        mut self,
        clone_error: Option<CloneErrorFn<E>>,
        eraser: Option<ErrorEraser<E>>,
    ) -> Self {
        if let (Some(clone_error), Some(eraser)) = (clone_error, eraser) {
            self.sharing = ErrorSharing::Clone(clone_error, eraser);
        }
        self
    }

    /// Shares errors by message, unless they are already shared by copy.
    #[inline]
    pub fn with_error_formatter(
        mut self,
        format_error: Option<FormatErrorFn<E>>,
        convert: Option<ConvertErrorFn<E>>,
    ) -> Self {
        if let (ErrorSharing::Disabled, Some(format_error), Some(convert)) =
            (&self.sharing, format_error, convert)
        {
            self.sharing = ErrorSharing::Message(format_error, convert);
        }
        self
    }

    /// `negative` with no `not_found`. Without an `Option`, it applies to every error.
    #[inline]
    pub fn with_error_caching<HasOption: TypeBool>(
        mut self,
        _: HasOption,
        format_error: Option<FormatErrorFn<E>>,
    ) -> Self {
        self.caches_all_errors = !HasOption::VALUE;
        let convert = self.convert;
        if HasOption::VALUE { self } else { self.with_error_formatter(format_error, convert) }
    }
}

impl<T, E> ReturnAdapter<Result<T, E>, T, E> {
    #[inline]
    pub(crate) fn for_result() -> Self {
        Self::new(
            true,
            false,
            |result| result.map(Some),
            |result| result.map(|value| value.expect(MISSING_VALUE_MESSAGE)),
        )
    }
}

impl<T> ReturnAdapter<T, T, Infallible> {
    #[inline]
    fn for_value() -> Self {
        Self::new(
            false,
            false,
            |value| Ok(Some(value)),
            |Ok(value)| value.expect(MISSING_VALUE_MESSAGE),
        )
    }
}

const MISSING_VALUE_MESSAGE: &str = "a function with no `Option` never stores `None`";

specialize! {
    /// Returns the adapter, whether the type is a `Result`, and whether it has an `Option`.
    ReturnTypeProbe::stampede_probe_return_type;
    [T, E] &&TypeProbe<Result<Option<T>, E>> => (ReturnAdapter<Result<Option<T>, E>, T, E>, True, True) =
        (ReturnAdapter::new(true, true, identity, identity), True, True);
    [T, E] &TypeProbe<Result<T, E>> => (ReturnAdapter<Result<T, E>, T, E>, True, False) =
        (ReturnAdapter::for_result(), True, False);
    [T] &TypeProbe<Option<T>> => (ReturnAdapter<Option<T>, T, Infallible>, False, True) =
        (ReturnAdapter::new(false, true, Ok, |Ok(value)| value), False, True);
    [T] TypeProbe<T> => (ReturnAdapter<T, T, Infallible>, False, False) =
        (ReturnAdapter::for_value(), False, False);
}

specialize! {
    /// For `cache_none`: returns the adapter whose value type is the `Option` itself.
    OptionalValueProbe::stampede_probe_optional_value;
    [T, E] &TypeProbe<Result<T, E>> => ReturnAdapter<Result<T, E>, T, E> = ReturnAdapter::for_result();
    [T] TypeProbe<T> => ReturnAdapter<T, T, Infallible> = ReturnAdapter::for_value();
}

specialize! {
    /// Tests whether the value can be stored.
    ValueProbe::stampede_probe_value;
    [T: Clone + Send + Sync] &TypeProbe<T> => True = True;
    [T] TypeProbe<T> => False = False;
}

specialize! {
    /// Tests whether the error is `Clone`.
    ErrorCloneProbe::stampede_probe_error_clone;
    [E: Clone] &TypeProbe<E> => (Option<CloneErrorFn<E>>, True) = (Some(E::clone), True);
    [E] TypeProbe<E> => (Option<CloneErrorFn<E>>, False) = (None, False);
}

specialize! {
    /// Selects the `ErrorEraser`. Method resolution ignores `'static` and the borrow checker then
    /// requires it. So these impls apply only to an error that can be copied, and the expansion selects
    /// the fallback impl directly if the signature shows that the error may borrow.
    ErrorEraseProbe::stampede_probe_error_erase;
    [E: Send + Sync + 'static] &&TypeProbe<(E, True)> => (Option<ErrorEraser<E>>, True) =
        (Some(ErrorEraser::new()), True);
    [E: Send + 'static] &TypeProbe<(E, True)> => (Option<ErrorEraser<E>>, True) =
        (Some(ErrorEraser { erase: |error| ErasedSharedError::new(Mutex::new(error)), copy_erased: copy_under_lock }), True);
    [E, IsClone] TypeProbe<(E, IsClone)> => (Option<ErrorEraser<E>>, False) = (None, False);
}

impl<E: Send + Sync + 'static> ErrorEraser<E> {
    #[inline]
    pub(crate) fn new() -> Self {
        ErrorEraser {
            erase: ErasedSharedError::new,
            copy_erased: |shared, clone_error| clone_error(shared.downcast()),
        }
    }
}

fn copy_under_lock<E: 'static>(shared: &ErasedSharedError, clone_error: CloneErrorFn<E>) -> E {
    clone_error(&shared.downcast::<Mutex<E>>().lock().unwrap_or_else(PoisonError::into_inner))
}

specialize! {
    /// Selects the conversion from [`Error`]. `ReturnsResult` reports a function that cannot fail.
    ErrorFromProbe::stampede_probe_error_from;
    [] &&TypeProbe<Infallible> => (Option<ConvertErrorFn<Infallible>>, True) = (None, True);
    [E: From<Error>] &TypeProbe<E> => (Option<ConvertErrorFn<E>>, True) = (Some(E::from), True);
    [E] TypeProbe<E> => (Option<ConvertErrorFn<E>>, False) = (None, False);
}

/// An error type that other crates cannot name, so only a blanket `From` impl converts from it.
#[derive(Debug)]
pub enum ArbitraryError {}

impl Display for ArbitraryError {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl StdError for ArbitraryError {}

specialize! {
    /// Selects the conversion of [`Error::Shared`] for the types that are shared without `share_errors`:
    /// `io::Error`, whose kind is preserved, and any type that converts from every error type.
    DefaultSharingProbe::stampede_probe_default_sharing;
    [] &&TypeProbe<io::Error> => (Option<ConvertErrorFn<io::Error>>, True) = (Some(io::Error::from), True);
    [E: From<ArbitraryError> + From<Error>] &TypeProbe<E> => (Option<ConvertErrorFn<E>>, True) =
        (Some(<E as From<Error>>::from), True);
    [E] TypeProbe<E> => (Option<ConvertErrorFn<E>>, False) = (None, False);
}

specialize! {
    /// Selects the function that formats an error's message and sources.
    ErrorDisplayProbe::stampede_probe_error_display;
    [] &&&&TypeProbe<io::Error> => (Option<FormatErrorFn<io::Error>>, True) = (Some(format_io_error), True);
    [E: StdError] &&&TypeProbe<E> => (Option<FormatErrorFn<E>>, True) = (Some(format_error), True);
    [E: Deref<Target: StdError>] &&TypeProbe<E> => (Option<FormatErrorFn<E>>, True) =
        (Some(|error| format_error(&**error)), True);
    [E: Display] &TypeProbe<E> => (Option<FormatErrorFn<E>>, True) =
        (Some(|error| Description::new(error, None)), True);
    [E] TypeProbe<E> => (Option<FormatErrorFn<E>>, False) = (None, False);
}

fn format_error<E: StdError + ?Sized>(error: &E) -> Description {
    Description::new(&error, error.source())
}

fn format_io_error(error: &io::Error) -> Description {
    format_error(error).with_io_kind(error.kind())
}

specialize! {
    /// Tests that the type is not `Option<Result<..>>`, whose errors would be stored as values.
    NestedResultProbe::stampede_probe_nested_result;
    [T, E] &TypeProbe<Option<Result<T, E>>> => False = False;
    [R] TypeProbe<R> => True = True;
}
