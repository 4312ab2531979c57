//! The options that are applied to each value: the default `cache_if`, `value_tags`, `on_removal` and
//! `previous`.

use super::diagnostics::TagName;
use super::return_adapter::AdapterFactory;
use super::specialization::TypeProbe;
use crate::api::Cache;
use crate::engine::{Miss, PreviousValue};
use crate::policy::ValueFn;
use crate::types::{Key, RemovalCause, RemovalListener, Value, downcast_value};

/// Selects the default `cache_if` for a value type, which rejects a value that contains an `Err`.
pub trait InnerErrorProbe<V> {
    /// Returns `None` unless the value type is a `Result`, or has one inside `Option`s and `Result`s.
    fn stampede_probe_inner_error(&self) -> Option<fn(&V) -> bool>;
}

/// Each line is `[generics] (references) ValueType => pattern of the values to reject,`.
macro_rules! impl_inner_errors {
    ($([$($parameter:ident),*] ($($references:tt)*) $value_type:ty => $error_pattern:pat,)*) => {$(
        impl<$($parameter),*> InnerErrorProbe<$value_type> for $($references)* TypeProbe<$value_type> {
            #[allow(clippy::redundant_pattern_matching, reason = "only one of the patterns is `Err(_)`")]
            fn stampede_probe_inner_error(&self) -> Option<fn(&$value_type) -> bool> {
                Some(|value| !matches!(value, $error_pattern))
            }
        }
    )*};
}

// Specialization is not recursive, so each nesting of up to four layers is listed. A deeper one has
// more references, and so takes precedence.
impl_inner_errors! {
    [T, A, B, C, D] (&&&&) Result<Result<Result<Result<T, A>, B>, C>, D> => Err(_) | Ok(Err(_) | Ok(Err(_) | Ok(Err(_)))),
    [T, A, B, C] (&&&&) Result<Result<Option<Result<T, A>>, B>, C> => Err(_) | Ok(Err(_) | Ok(Some(Err(_)))),
    [T, A, B, C] (&&&&) Result<Option<Result<Result<T, A>, B>>, C> => Err(_) | Ok(Some(Err(_) | Ok(Err(_)))),
    [T, A, B] (&&&&) Result<Option<Option<Result<T, A>>>, B> => Err(_) | Ok(Some(Some(Err(_)))),
    [T, A, B, C] (&&&&) Option<Result<Result<Result<T, A>, B>, C>> => Some(Err(_) | Ok(Err(_) | Ok(Err(_)))),
    [T, A, B] (&&&&) Option<Result<Option<Result<T, A>>, B>> => Some(Err(_) | Ok(Some(Err(_)))),
    [T, A, B] (&&&&) Option<Option<Result<Result<T, A>, B>>> => Some(Some(Err(_) | Ok(Err(_)))),
    [T, A] (&&&&) Option<Option<Option<Result<T, A>>>> => Some(Some(Some(Err(_)))),
    [T, A, B, C] (&&&) Result<Result<Result<T, A>, B>, C> => Err(_) | Ok(Err(_) | Ok(Err(_))),
    [T, A, B] (&&&) Result<Option<Result<T, A>>, B> => Err(_) | Ok(Some(Err(_))),
    [T, A, B] (&&&) Option<Result<Result<T, A>, B>> => Some(Err(_) | Ok(Err(_))),
    [T, A] (&&&) Option<Option<Result<T, A>>> => Some(Some(Err(_))),
    [T, A, B] (&&) Result<Result<T, A>, B> => Err(_) | Ok(Err(_)),
    [T, A] (&&) Option<Result<T, A>> => Some(Err(_)),
    [T, A] (&) Result<T, A> => Err(_),
}

impl<V> InnerErrorProbe<V> for TypeProbe<V> {
    fn stampede_probe_inner_error(&self) -> Option<fn(&V) -> bool> {
        None
    }
}

/// Erases the value type of the result of [`InnerErrorProbe`].
#[inline]
pub fn erase_default_cache_if<T: 'static>(
    cache_if: Option<fn(&T) -> bool>,
) -> Option<ValueFn<bool>> {
    let cache_if = cache_if?;
    Some(Box::new(move |value| cache_if(downcast_value(value))))
}

/// Applies a `value_tags` function. Its parameter has one lifetime, so the tags may borrow from `value`.
pub fn collect_value_tags<'a, T, Tags: IntoIterator<Item: TagName>>(
    value: &'a T,
    get_tags: impl FnOnce(&'a T) -> Tags,
) -> Vec<String> {
    get_tags(value).into_iter().map(|tag| tag.as_tag_name().to_owned()).collect()
}

/// Infers the parameter types of an `on_removal` closure, and erases them.
pub fn erase_removal_listener<K: Key, T: Value>(
    _: TypeProbe<Cache<K, T>>,
    listener: impl Fn(&K, &T, RemovalCause) + Send + Sync + 'static,
) -> Option<RemovalListener> {
    Some(RemovalListener::new(listener))
}

/// Infers the type of the `previous` variable.
pub fn locate_previous_value<R, T: Value, E>(
    miss: &Miss,
    _: AdapterFactory<R, T, E>,
) -> PreviousValue<T> {
    miss.locate_previous_value()
}
