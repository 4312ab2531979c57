//! The conditions under which a single-key function and a batch function share one cache.

use std::sync::Arc;

use super::CacheOptions;
use super::cache_state::{FunctionId, get_function_path};
use crate::engine::Engine;
use crate::policy::Policy;

/// What a function stores in its cache, and what it can read from it.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub enum FunctionRole {
    /// The function has an implicit cache.
    #[default]
    Exclusive,
    Single {
        has_not_found_result: bool,
        stores_errors: bool,
    },
    Batch {
        stores_not_found: bool,
    },
}

/// Returns why `caller` cannot use the cache that `owner` created, with the fix.
pub(super) fn find_sharing_conflict(
    (owner, owner_role): (FunctionId, FunctionRole),
    engine: &Engine,
    caller: FunctionId,
    options: &CacheOptions,
) -> Option<String> {
    use FunctionRole::{Batch, Single};
    let ((Single { has_not_found_result, stores_errors }, Batch { stores_not_found })
    | (Batch { stores_not_found }, Single { has_not_found_result, stores_errors })) =
        (owner_role, options.role)
    else {
        return Some(EXCLUSIVE_USE_MESSAGE.to_owned());
    };
    if stores_errors || stores_not_found && !has_not_found_result {
        let message = "but the two represent \"not found\" differently; make the single-key function \
                       return an `Option`, or name a unit variant in its `not_found`";
        return Some(message.to_owned());
    }
    let get_explicit_name = |name: &'_ str, function: FunctionId| {
        (name != get_function_path(function.get_marker_name)).then(|| name.to_owned())
    };
    let (execution, limiter) = (engine.get_execution(), engine.get_limiter());
    let differences = [
        (
            "name",
            get_explicit_name(engine.get_name(), owner) != get_explicit_name(&options.name, caller),
        ),
        ("origin", limiter.map(Arc::as_ptr) != options.limiter.as_ref().map(Arc::as_ptr)),
        ("inline", execution.is_inline != options.execution.is_inline),
        ("key", execution.verifies_key != options.execution.verifies_key),
    ];
    let option = find_different_option(engine.get_policy(), &options.policy)
        .or_else(|| find_first_difference(&differences))?;
    Some(format!("but their `{option}` differs; give both functions the same `{option}`"))
}

pub(super) const EXCLUSIVE_USE_MESSAGE: &str = "and would get its values; give each function, and \
                                                each type that implements it, a `Cache` of its own";

/// Closures are compared by their presence.
fn find_different_option(left: &Policy, right: &Policy) -> Option<&'static str> {
    macro_rules! compare_fields {
        ($($value:ident: $value_option:literal),*; $($closure:ident: $closure_option:literal),*) => {{
            // The pattern is exhaustive, so that a new field cannot be omitted.
            let Policy { $($value,)* $($closure,)* } = left;
            [
                $(($value_option, *$value != right.$value),)*
                $(($closure_option, $closure.is_some() != right.$closure.is_some()),)*
            ]
        }};
    }
    find_first_difference(&compare_fields! {
        ttl: "ttl", jitter: "jitter", beta: "beta", swr: "swr", stale_if_error: "stale_if_error",
        negative: "negative", refresh_ahead: "refresh_ahead", capacity: "capacity",
        timeout: "timeout", soft_timeout: "soft_timeout", max_wait: "max_wait", has_tags: "tags",
        untracked: "untracked", time_to_idle: "time_to_idle", keeps_expired_values: "previous";
        ttl_fn: "ttl", weigher: "weight", cache_if: "cache_if", value_tags: "value_tags",
        on_removal: "on_removal"
    })
}

fn find_first_difference(differences: &[(&'static str, bool)]) -> Option<&'static str> {
    differences.iter().find(|(_, is_different)| *is_different).map(|(option, _)| *option)
}
