//! Compile errors that depend on types.
//!
//! Each diagnostic is a trait that only `True` implements. Its `check` passes through a value that the
//! rest of the expansion uses. If the check fails, that value has the error type, so the compiler
//! suppresses errors about its later uses and one mistake produces one error.

use super::specialization::{True, TypeProbe};

/// A value that has passed a check.
pub struct Checked<V>(V);

impl<V> Checked<V> {
    /// After a failed check, this method call turns the unresolved type into the error type.
    #[inline]
    pub fn into_inner(self) -> V {
        self.0
    }
}

macro_rules! declare_diagnostics {
    ($($diagnostic:ident: $message:literal, $label:literal, $($note:literal),+;)*) => {$(
        #[doc = $label]
        #[diagnostic::on_unimplemented(message = $message, label = $label, $(note = $note),+)]
        pub trait $diagnostic<Subject: ?Sized> {
            /// `Checked<V>`.
            type Output<V>;

            /// `subject` is first, so that its type is inferred before `predicate` is checked.
            fn check<V>(subject: TypeProbe<Subject>, predicate: &Self, value: V) -> Self::Output<V>;
        }

        #[diagnostic::do_not_recommend]
        impl<Subject: ?Sized> $diagnostic<Subject> for True {
            type Output<V> = Checked<V>;

            #[inline]
            fn check<V>(_: TypeProbe<Subject>, _: &True, value: V) -> Checked<V> {
                Checked(value)
            }
        }
    )*};
}

declare_diagnostics! {
    CacheableValue:
        "`{Subject}` cannot be cached",
        "every caller receives a clone of the value, on any thread",
        "a cached value must be `Clone + Send + Sync`; derive `Clone` for it, or wrap it in an `Arc`";

    NoNestedResult:
        "`{Subject}` would have its errors cached as values",
        "a `Result` inside an `Option` is not treated as a failure",
        "return `Result<Option<T>, E>`; `.transpose()` converts between the two";

    KeyArgument:
        "`{Subject}` cannot be part of a cache key",
        "every argument is part of the key unless it is skipped",
        "if the result does not depend on this argument, exclude it with `skip(..)`",
        "otherwise derive `Hash`, `Eq` and `Clone` for it, or compute the key with `key = ..` (`x.to_bits()` for a float, `x.as_ref()` for an `impl AsRef<str>`)";

    KeyReceiver:
        "specify whether instances of `{Subject}` share their cached values",
        "`self` is part of the key by default, and this type is not `Hash + Eq + Clone`",
        "for one cache in each instance, add a `Cache` field and write `cache = self.field`",
        "to distinguish instances by a field, write `key = (self.id, ..)`",
        "if every instance returns the same results, write `skip(self)`";

    KeyExpression:
        "`{Subject}` cannot be part of a cache key",
        "requires `Hash + Eq + Clone + Send + Sync`",
        "derive these traits, or convert the value to a type that implements them (`x.to_bits()` for a float)";

    MatchingCacheType:
        "`cache` must be a `{Subject}`",
        "this cache has a different key or value type",
        "the key is the owned form of the arguments that are not skipped: one, a tuple of several, or `()`",
        "the value is the `Ok` type, without an outer `Option`";

    MatchingErrorType:
        "`not_found` must be a variant of the function's error type, `{Subject}`",
        "this has a different type",
        "return `Result<Option<T>, _>` and remove `not_found`",
        "or, for an error that wraps others, write `not_found = |e| matches!(e.downcast_ref(), ..)`";

    ReturnsResult:
        "this option requires a `Result`, but the function returns `{Subject}`",
        "applies to errors",
        "return a `Result`, or remove the option";

    ReturnsOption:
        "`cache_none` requires an `Option`, but the function returns `{Subject}`",
        "stores `None` as a value",
        "return `Option<T>` or `Result<Option<T>, E>`, or remove `cache_none`";

    FromCacheError:
        "`timeout`, `max_wait` and `origin` require `{Subject}: From<stampede_cached::Error>`, or the `map_error` option",
        "this option can reject a call with a `stampede_cached::Error`",
        "implement `From<stampede_cached::Error>` for it (with thiserror, a `#[from]` variant), or add `map_error = |e| ..`";

    ShareableError:
        "`share_errors` cannot share an error of type `{Subject}`",
        "requires an error that can be cloned or converted from its message",
        "derive `Clone` for it, or copy it with `share_errors = |e| ..`",
        "or, if it is `Display`, implement `From<stampede_cached::Error>` for it or add `map_error = |e| ..`";

    CacheableError:
        "`negative` would cache this function's errors, but `{Subject}` cannot be shared",
        "with no `Option` and no `not_found`, this applies to every error",
        "to cache only \"not found\", return `Result<Option<T>, _>` or add `not_found = Error::NotFound`",
        "to cache every error, derive `Clone` for it, or copy it with `share_errors = |e| ..`";

    NegativeWithoutSharing:
        "`negative` would share every `{Subject}` with later callers, but `share_errors` is `false`",
        "with no `Option` and no `not_found`, this applies to every error",
        "to cache only \"not found\", return `Result<Option<T>, _>` or add `not_found = Error::NotFound`",
        "to cache every error, remove `share_errors = false`";

    ShareableNotFoundError:
        "a `not_found` closure requires an error that can be shared, but `{Subject}` cannot be",
        "every caller receives this error",
        "name a unit variant instead (`not_found = Error::NotFound`), derive `Clone` for the error, or add `share_errors`";

    SendError:
        "`share_errors` cannot send a copy of `{Subject}` to other callers",
        "requires an error that is `Send + 'static`",
        "add `+ Send` to a boxed error, or write bare `share_errors` to share its message";

    ReturnsOptionOrResult:
        "`negative` requires an `Option` or a `Result`, but the function returns `{Subject}`",
        "caches `None`, the `not_found` error, or else any error",
        "return an `Option` or a `Result`, or remove `negative`";

    HasNotFoundResult:
        "`exists` requires a \"not found\" result, but `{Subject}` has none",
        "requires a result to return when this is false",
        "return an `Option`, or name a unit variant with `not_found = Error::NotFound`";

    SpawnableType:
        "`inline = false`, `refresh_ahead`, `soft_timeout`, `max_wait` and `window` require spawned loads, but `{Subject}` cannot be sent to a task",
        "this type makes the function inline",
        "use a type that is `Send`, and `Clone` if it is borrowed (a pool rather than a connection, `self: Arc<Self>`, `Box<dyn Error + Send + Sync>`), or remove the option";

    BatchMapOutput:
        "`batch` cannot tell which key each part of `{Subject}` belongs to",
        "requires a `HashMap` or a `BTreeMap`, or a `Vec` and a closure",
        "for a `Vec` with one row for each key, add `row_key = |row| row.id` to `batch(..)`",
        "for a `Vec` with any number of rows for each key, add `group_by = |row| row.parent_id`";

    BatchRowsOutput:
        "`row_key` and `group_by` require a `Vec` of rows, but the function returns `{Subject}`",
        "applies to each element of a `Vec`",
        "return a `Vec`, or return a `HashMap` or a `BTreeMap` and remove this option";

    RequiredBatchOutput:
        "a batch function cannot return `{Subject}`",
        "`None` does not say which keys were not found",
        "remove the `Option`, and omit the keys that were not found from the collection";

    MatchingBatchKey:
        "the function's result is keyed by `{Subject}`, but the elements of `keys` have another type",
        "the owned form of each element must be `{Subject}`",
        "make the map's key, or the result of `row_key` or `group_by`, the owned form of an element (`String` for `&str`)";

    BatchArgument:
        "a batch function runs its body once for each chunk or retry, but `{Subject}` cannot be cloned",
        "requires `Clone`",
        "pass a shared reference (a pool rather than `&mut` to a connection) or an `Arc`, or derive `Clone`";

    ReloadableArgument:
        "`refresh_ahead` runs the body again with the same arguments, but `{Subject}` cannot be retained and cloned",
        "requires `Clone + Sync`",
        "derive `Clone` for it, or pass it in an `Arc`";
}

/// The compiler quotes the line of the bound, so its comment is part of the error message.
#[inline]
pub fn assert_static<X>(_: X)
where
    X: 'static, // A `const` is a new value at each use, so nothing is shared. Declare it `static`.
{
}

/// An element of `tags`, or of the result of `value_tags`.
#[diagnostic::on_unimplemented(
    message = "a tag must be a string, but this is `{Self}`",
    label = "requires `AsRef<str>`",
    note = "format it, as in `format!(\"user:{{id}}\")`"
)]
pub trait TagName {
    /// Returns the tag's name.
    fn as_tag_name(&self) -> &str;
}

#[diagnostic::do_not_recommend]
impl<S: AsRef<str> + ?Sized> TagName for S {
    fn as_tag_name(&self) -> &str {
        self.as_ref()
    }
}
