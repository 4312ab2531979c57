//! Changing caches while the program runs: [`get_control`], [`set_default_mode`] and [`shutdown`].

use std::time::Duration;

use crate::policy::Mode;
use crate::registry::{ControlChange, Registry};
use crate::remote::Delivery;
use crate::types::SettingError;

/// Returns the settings of every cache whose name is `name`, including those that are created later.
///
/// A cache's name is its function's `name` option, or else the function's path, as
/// [`all_stats`](crate::all_stats) lists it.
///
/// ```
/// use std::time::Duration;
/// use stampede_cached::{Mode, get_control};
///
/// let control = get_control("users");
/// control.set_mode(Mode::CoalesceOnly);
/// control.set_ttl(Duration::from_secs(5))?;
/// control.set_capacity(50_000)?;
/// control.invalidate_all();
/// # Ok::<(), stampede_cached::SettingError>(())
/// ```
#[doc(alias = "kill switch", alias = "admin")]
pub fn get_control(name: impl Into<String>) -> Control {
    Control { name: name.into() }
}

/// The settings of the caches that have one name. See [`get_control`].
///
/// Settings apply to this process, or under [`isolate`](crate::isolate) to the current test.
#[derive(Clone, Debug)]
pub struct Control {
    name: String,
}

impl Control {
    /// Sets the mode, in place of the [default mode](set_default_mode).
    ///
    /// Nothing that was stored before a change of mode is served after it. A distributed cache
    /// publishes invalidations in every mode, and clears its values in Redis when it is enabled again.
    pub fn set_mode(&self, mode: Mode) {
        Registry::get_current().change_settings(&self.name, ControlChange::Mode(mode));
    }

    /// Returns the mode that applies now.
    ///
    /// ```
    /// # use stampede_cached::{Mode, get_control};
    /// get_control("users").set_mode(Mode::Disabled);
    /// assert_eq!(get_control("users").get_mode(), Mode::Disabled);
    /// ```
    pub fn get_mode(&self) -> Mode {
        Registry::get_current().get_mode(&self.name)
    }

    /// Replaces the `ttl` option, or limits the result of a `ttl` closure.
    ///
    /// A shorter ttl also applies to existing entries, and a longer one only to new entries.
    ///
    /// # Errors
    ///
    /// If `ttl` is zero.
    pub fn set_ttl(&self, ttl: Duration) -> Result<(), SettingError> {
        self.reject_zero(ttl.is_zero(), "ttl")?;
        Registry::get_current().change_settings(&self.name, ControlChange::Ttl(ttl));
        Ok(())
    }

    /// Replaces the `capacity` option, and evicts the entries that exceed it before returning.
    ///
    /// # Errors
    ///
    /// If `capacity` is zero.
    pub fn set_capacity(&self, capacity: usize) -> Result<(), SettingError> {
        self.reject_zero(capacity == 0, "capacity")?;
        Registry::get_current().change_settings(&self.name, ControlChange::Capacity(capacity));
        Ok(())
    }

    /// Removes every entry, as [`Cache::invalidate_all`](crate::Cache::invalidate_all) does.
    ///
    /// A distributed cache whose function this process has not called yet publishes the invalidation at
    /// that call.
    pub fn invalidate_all(&self) -> Delivery {
        Registry::get_current().invalidate_all(&self.name)
    }

    /// Returns the number of live caches that have this name and whose function has been called. Zero
    /// usually means that the name is misspelt.
    ///
    /// ```
    /// assert_eq!(stampede_cached::get_control("usres").get_cache_count(), 0);
    /// ```
    pub fn get_cache_count(&self) -> usize {
        Registry::get_current().list_engines(Some(&self.name)).len()
    }

    fn reject_zero(&self, is_zero: bool, option: &str) -> Result<(), SettingError> {
        if is_zero {
            return Err(SettingError::new(format!(
                "`{option}` of {:?} cannot be 0; give a positive value, or use `Mode::CoalesceOnly` to \
                 store nothing",
                self.name
            )));
        }
        Ok(())
    }
}

/// Sets the mode of every cache that has none from [`Control::set_mode`].
///
/// The environment variable `STAMPEDE_CACHED_MODE` supplies the initial value: `enabled`,
/// `coalesce-only` or `disabled`, in any letter case. Any other value is logged as an error and ignored.
///
/// ```
/// stampede_cached::set_default_mode(stampede_cached::Mode::Disabled);
/// ```
pub fn set_default_mode(mode: Mode) {
    Registry::get_current().set_default_mode(mode);
}

/// Stops background work, waits for the loads that are running, and flushes writes to Redis.
///
/// It cancels queued refreshes and `refresh_ahead` timers, and drops the arguments that they retain.
/// Later calls still work, but run their loads inline and start no background work.
///
/// It waits for a load that has no `timeout` without limit, so wrap it in [`tokio::time::timeout`] to
/// meet a deadline. Do not call it from the body of a cached function.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// stampede_cached::shutdown().await;
/// # }
/// ```
///
/// # Cancel safety
///
/// Background work stops at the first poll. Dropping the future only ends the wait.
#[doc(alias = "graceful shutdown", alias = "drain")]
pub async fn shutdown() {
    Registry::get_current().shut_down().await;
}
