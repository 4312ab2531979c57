//! The builder's options that depend on the error type of its loads.
//!
//! The attribute selects these functions from the traits of a concrete type, which generic code cannot
//! test. So the builder is given them, and `get_or_load` checks on a miss that its error has their type.

use std::any::{Any, type_name};

use crate::macro_support::exports::False;
use crate::macro_support::{ErrorEraser, ReturnAdapter};
use crate::types::Error;

type CloneErrorFn<E> = fn(&E) -> E;

/// It is created where the error type is known to be `Send + Sync`.
type EraserFactory<E> = fn() -> ErrorEraser<E>;

/// The options of one cache. Every function in it has the same error type.
#[derive(Default)]
pub(super) struct ErrorOptions {
    /// An [`ErrorFunctions`], and the name of its error type.
    functions: Option<(Box<dyn Any + Send + Sync>, &'static str)>,
    /// Whether `negative` applies to every error.
    pub(super) caches_all_errors: bool,
    /// The name of an option that a synchronous load cannot apply.
    pub(super) async_option: Option<&'static str>,
}

pub(super) struct ErrorFunctions<E> {
    pub(super) share_errors: Option<(CloneErrorFn<E>, EraserFactory<E>)>,
    pub(super) map_error: Option<fn(Error) -> E>,
    pub(super) not_found: Option<fn(&E) -> bool>,
}

impl ErrorOptions {
    /// # Panics
    ///
    /// If an option before `option_name` has another error type.
    pub(super) fn get_functions_mut<E: 'static>(
        &mut self,
        option_name: &str,
    ) -> &mut ErrorFunctions<E> {
        let (functions, expected_type) = self.functions.get_or_insert_with(|| {
            let functions =
                ErrorFunctions::<E> { share_errors: None, map_error: None, not_found: None };
            (Box::new(functions), type_name::<E>())
        });
        functions
            .downcast_mut()
            .unwrap_or_else(|| reject_error_type::<E>(option_name, expected_type))
    }

    /// # Panics
    ///
    /// If the cache has an option that a synchronous load cannot apply.
    pub(super) fn check_synchronous_load(&self) {
        if let Some(name) = self.async_option {
            panic!(
                "stampede_cached: `get_or_load_sync` was called on a cache that has `{name}`, which needs an \
                 async load; call `get_or_load`, or remove `{name}`"
            );
        }
    }

    /// # Panics
    ///
    /// If the options have an error type other than `E`.
    pub(super) fn create_adapter<T, E: 'static>(&self) -> ReturnAdapter<Result<T, E>, T, E> {
        let mut adapter = ReturnAdapter::for_result();
        let Some((functions, expected_type)) = &self.functions else { return adapter };
        let ErrorFunctions { share_errors, map_error, not_found } = functions
            .downcast_ref()
            .unwrap_or_else(|| reject_error_type::<E>("load", expected_type));
        if let Some((clone_error, create_eraser)) = share_errors {
            adapter = adapter.with_error_cloner(Some(*clone_error), Some(create_eraser()));
        }
        if let Some(is_not_found) = not_found {
            adapter = adapter.with_not_found_predicate(*is_not_found);
        }
        if self.caches_all_errors {
            adapter = adapter.with_error_caching(False, None);
        }
        adapter.with_error_converter(*map_error)
    }
}

fn reject_error_type<E>(parameter_name: &str, expected_type: &str) -> ! {
    panic!(
        "stampede_cached: `{parameter_name}` has the error type `{}`, but the cache's options have \
         `{expected_type}`; use one error type in `share_errors`, `map_error`, `not_found` and every load",
        type_name::<E>()
    )
}
