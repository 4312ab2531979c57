//! [`CacheBuilder`]: the attribute's per-cache options, as methods.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::PLACEHOLDER_ID;
use super::error_options::ErrorOptions;
use crate::api::{Cache, Origin};
use crate::macro_support::ErrorEraser;
use crate::macro_support::exports::set_origin;
use crate::policy::ValueFn;
use crate::registry::CacheOptions;
use crate::store::EntryVTable;
use crate::types::{Error, Key, RemovalCause, RemovalListener, Value, downcast_value};

/// Applies one option. It runs again for each isolated instance of the cache.
type OptionSetter = Box<dyn Fn(&mut CacheOptions) + Send + Sync>;

/// Each option that requires another, that other option, and its meaning.
const OPTION_REQUIREMENTS: [(&str, &str, &str); 5] = [
    ("weight", "capacity", "the maximum total weight"),
    ("timeout", "map_error", "which converts `Error::Timeout` to the error type of a load"),
    ("origin", "map_error", "which converts a rejection to the error type of a load"),
    ("negative", "share_errors", "which copies the stored error for each caller"),
    ("not_found", "share_errors", "which copies that error for each caller"),
];

/// The options of a cache that has no function, from [`Cache::builder`].
///
/// Each method has the meaning and the default of the [attribute](macro@crate::stampede_cached)'s option
/// with its name, except that `ttl` defaults to forever, and that errors are shared and converted only
/// with [`share_errors`](Self::share_errors) and [`map_error`](Self::map_error). Those two and
/// [`not_found`](Self::not_found) fix the error type of every load, and panic if their types differ.
///
/// ```
/// use std::time::Duration;
/// use stampede_cached::Cache;
///
/// let pages = Cache::<u64, String>::builder()
///     .name("pages")
///     .ttl(Duration::from_mins(1))
///     .capacity(1 << 20)
///     .weight(|page| page.len())
///     .build();
/// assert_eq!(pages.stats().name, "pages");
/// ```
#[must_use = "call `build` to create the cache"]
pub struct CacheBuilder<K, T> {
    cache: Cache<K, T>,
    setters: Vec<OptionSetter>,
    error_options: ErrorOptions,
    /// The options in [`OPTION_REQUIREMENTS`] that are set.
    option_names: Vec<&'static str>,
}

impl<K: Key, T: Value> CacheBuilder<K, T> {
    pub(super) fn new() -> Self {
        CacheBuilder {
            cache: Cache::new(),
            setters: Vec::new(),
            error_options: ErrorOptions::default(),
            option_names: Vec::new(),
        }
    }

    /// The cache's name in statistics, traces and `get_control`. The default is the name of its type.
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.add_option(move |options| options.name.clone_from(&name))
    }

    /// How long a value is fresh. With [`ttl_with`](Self::ttl_with), it is an upper bound.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.add_option(move |options| options.policy.ttl = ttl)
    }

    /// Computes each value's ttl.
    pub fn ttl_with(self, compute_ttl: impl Fn(&T) -> Duration + Send + Sync + 'static) -> Self {
        self.add_value_option(compute_ttl, |options, function| options.policy.ttl_fn = function)
    }

    /// The fraction, from 0.0 to 1.0, by which each ttl is randomly scaled.
    pub fn jitter(self, jitter: f64) -> Self {
        self.add_option(move |options| options.policy.jitter = jitter)
    }

    /// The factor of probabilistic early refresh. Zero disables it.
    pub fn beta(self, beta: f64) -> Self {
        self.add_option(move |options| options.policy.beta = beta)
    }

    /// How long after its ttl a value is served while one caller refreshes it.
    pub fn swr(self, swr: Duration) -> Self {
        self.add_option(move |options| options.policy.swr = swr)
    }

    /// How long after its ttl a value is served if its load fails.
    pub fn stale_if_error(self, stale_if_error: Duration) -> Self {
        self.add_option(move |options| options.policy.stale_if_error = stale_if_error)
    }

    /// Removes an entry that `get` or `get_or_load` has not read for this long. `peek` is not a read.
    pub fn time_to_idle(self, time_to_idle: Duration) -> Self {
        self.add_option(move |options| options.policy.time_to_idle = Some(time_to_idle))
    }

    /// The maximum number of entries, or with [`weight`](Self::weight) the maximum total weight.
    ///
    /// # Panics
    ///
    /// If `capacity` is zero.
    pub fn capacity(mut self, capacity: usize) -> Self {
        assert!(
            capacity > 0,
            "stampede_cached: `capacity` is 0, so nothing could be stored; give 1 or more"
        );
        self.option_names.push("capacity");
        self.add_option(move |options| options.policy.capacity = capacity)
    }

    /// Computes each value's weight. It requires [`capacity`](Self::capacity).
    pub fn weight(mut self, compute_weight: impl Fn(&T) -> usize + Send + Sync + 'static) -> Self {
        self.option_names.push("weight");
        self.add_value_option(compute_weight, |options, function| options.policy.weigher = function)
    }

    /// Stores only the values that `predicate` accepts. Without it every value is stored.
    pub fn cache_if(self, predicate: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.add_value_option(predicate, |options, function| options.policy.cache_if = function)
    }

    /// Computes each value's tags, for [`invalidate_tag`](crate::invalidate_tag).
    pub fn value_tags<Tags: IntoIterator<Item: Into<String>>>(
        self,
        get_tags: impl Fn(&T) -> Tags + Send + Sync + 'static,
    ) -> Self {
        let collect_tags =
            move |value: &T| get_tags(value).into_iter().map(Into::into).collect::<Vec<String>>();
        self.add_value_option(collect_tags, |options, function| {
            options.policy.value_tags = function
        })
    }

    /// Calls `listener` once for each stored value that leaves the cache.
    pub fn on_removal(
        self,
        listener: impl Fn(&K, &T, RemovalCause) + Send + Sync + 'static,
    ) -> Self {
        let listener = RemovalListener::new(listener);
        self.add_option(move |options| options.policy.on_removal = Some(listener.clone()))
    }

    /// Loads that read this cache record no dependency on it.
    pub fn untracked(self) -> Self {
        self.add_option(|options| options.policy.untracked = true)
    }

    /// Gives one load's error to all its callers. Each follower receives the result of `clone_error`.
    ///
    /// ```
    /// use std::{io, sync::Arc};
    /// use stampede_cached::Cache;
    ///
    /// Cache::<u64, u64>::builder().share_errors(String::clone).build();
    /// Cache::<u64, u64>::builder().share_errors(Arc::<io::Error>::clone).build();
    /// Cache::<u64, u64>::builder().share_errors(|error| anyhow::anyhow!("{error:#}")).build();
    /// ```
    #[doc(alias = "try_get_with")]
    pub fn share_errors<E: Send + Sync + 'static>(mut self, clone_error: fn(&E) -> E) -> Self {
        self.option_names.push("share_errors");
        self.error_options.get_functions_mut("share_errors").share_errors =
            Some((clone_error, ErrorEraser::new));
        self
    }

    /// Converts this library's [`Error`] to the error type of a load, as in `map_error(anyhow::Error::from)`.
    pub fn map_error<E: 'static>(mut self, convert: fn(Error) -> E) -> Self {
        self.option_names.push("map_error");
        self.error_options.get_functions_mut("map_error").map_error = Some(convert);
        self
    }

    /// Identifies the errors that mean "not found". It requires [`share_errors`](Self::share_errors).
    pub fn not_found<E: 'static>(mut self, is_not_found: fn(&E) -> bool) -> Self {
        self.option_names.push("not_found");
        self.error_options.get_functions_mut("not_found").not_found = Some(is_not_found);
        self
    }

    /// How long a [`not_found`](Self::not_found) error is stored; without that option, **any error of a
    /// load**. It requires [`share_errors`](Self::share_errors).
    pub fn negative(mut self, negative: Duration) -> Self {
        self.option_names.push("negative");
        self.add_option(move |options| options.policy.negative = negative)
    }

    /// Cancels a load that has run for this long. It requires [`map_error`](Self::map_error), and
    /// excludes [`Cache::get_or_load_sync`].
    ///
    /// # Panics
    ///
    /// If `timeout` is zero.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        assert!(
            !timeout.is_zero(),
            "stampede_cached: `timeout` is zero, so no load could wait; give a positive duration"
        );
        self.option_names.push("timeout");
        self.error_options.async_option = Some("timeout");
        self.add_option(move |options| options.policy.timeout = Some(timeout))
    }

    /// Runs each load under the limits of `origin`. It requires [`map_error`](Self::map_error), and
    /// excludes [`Cache::get_or_load_sync`].
    pub fn origin(mut self, origin: &Origin) -> Self {
        self.option_names.push("origin");
        self.error_options.async_option = Some("origin");
        let origin = origin.clone();
        self.add_option(move |options| set_origin(options, &origin))
    }

    /// Creates the cache.
    ///
    /// # Panics
    ///
    /// If `jitter` or `beta` is out of range, or if an option lacks another that it requires.
    pub fn build(self) -> Cache<K, T> {
        let CacheBuilder { mut cache, setters, mut error_options, option_names } = self;
        let has_option = |name| option_names.contains(&name);
        for (name, required_name, meaning) in OPTION_REQUIREMENTS {
            assert!(
                !has_option(name) || has_option(required_name),
                "stampede_cached: `{name}` requires `{required_name}`, {meaning}; add `.{required_name}(..)`"
            );
        }
        error_options.caches_all_errors = has_option("negative") && !has_option("not_found");
        cache.cell.error_options = Some(Arc::new(error_options));
        let create_options = move || {
            let mut options =
                CacheOptions::new(format!("Cache<{}, {}>", type_name::<K>(), type_name::<T>()));
            options.execution.is_inline = true;
            options.execution.uses_background_runtime = true;
            for set_option in &setters {
                set_option(&mut options);
            }
            options
        };
        cache.cell.initializer = Some(Arc::new(move |state| {
            state.bind_function(PLACEHOLDER_ID, EntryVTable::of::<K, T>(), &create_options);
        }));
        // Creating the engine now validates the options, and lists the cache in `all_stats`.
        drop(cache.cell.get_state());
        cache
    }

    fn add_option(mut self, setter: impl Fn(&mut CacheOptions) + Send + Sync + 'static) -> Self {
        self.setters.push(Box::new(setter));
        self
    }

    fn add_value_option<R: 'static>(
        self,
        function: impl Fn(&T) -> R + Send + Sync + 'static,
        assign: fn(&mut CacheOptions, Option<ValueFn<R>>),
    ) -> Self {
        let function = Arc::new(function);
        self.add_option(move |options| {
            let function = function.clone();
            assign(options, Some(Box::new(move |value| function(downcast_value(value)))));
        })
    }
}

#[cfg(feature = "redis")]
impl<K, T> CacheBuilder<K, T>
where
    K: Key + serde::Serialize + serde::de::DeserializeOwned,
    T: Value + PartialEq + serde::Serialize + serde::de::DeserializeOwned,
{
    /// Shares the cache through Redis, as [`Cache::distributed`] with [`Cache::version`] does.
    pub fn distributed(self, name: &'static str, version: u32) -> Self {
        CacheBuilder { cache: Cache::distributed(name).version(version), ..self }
    }
}

impl<K, T> fmt::Debug for CacheBuilder<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder").finish_non_exhaustive()
    }
}
