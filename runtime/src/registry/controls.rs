//! An operator's settings, by cache name, and applying them to the caches that exist and to later ones.
//!
//! # Invariants
//! - An engine is listed and given its settings under the `controls` lock, so it misses no change.
//! - That lock precedes the store lock, and no user code runs under it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Registry;
use crate::engine::{Engine, Overrides};
use crate::invalidation::{Generation, InvalidationKind};
use crate::policy::Mode;
use crate::remote::{Delivery, LocalWriteGuard};

const MODE_VARIABLE: &str = "STAMPEDE_CACHED_MODE";

/// How often `shutdown` checks whether the running loads have ended.
const SHUTDOWN_POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct ControlTable {
    default_mode: Mode,
    default_mode_changed_at: Generation,
    is_shut_down: bool,
    by_name: HashMap<String, NamedSettings>,
}

#[derive(Clone, Copy, Default)]
struct NamedSettings {
    mode: Option<Mode>,
    ttl: Option<Duration>,
    capacity: Option<usize>,
    /// The last `invalidate_all` or change of mode, for caches that have no engine yet.
    invalidated_at: Generation,
}

/// A change to the caches that have one name.
#[derive(Clone, Copy)]
pub(crate) enum ControlChange {
    Mode(Mode),
    Ttl(Duration),
    Capacity(usize),
}

impl ControlTable {
    pub(super) fn from_environment() -> Self {
        let text = std::env::var_os(MODE_VARIABLE).filter(|text| !text.is_empty());
        let mode = text.map(|text| text.to_string_lossy().parse());
        let default_mode = mode.transpose().unwrap_or_else(|error| {
            tracing::error!("{MODE_VARIABLE} is ignored, and caches stay enabled: {error}");
            None
        });
        ControlTable { default_mode: default_mode.unwrap_or_default(), ..ControlTable::default() }
    }

    fn get_settings(&self, name: &str) -> NamedSettings {
        self.by_name.get(name).copied().unwrap_or_default()
    }

    fn get_overrides(&self, name: &str) -> Overrides {
        let NamedSettings { mode, ttl, capacity, .. } = self.get_settings(name);
        Overrides {
            mode: mode.unwrap_or(self.default_mode),
            ttl,
            capacity,
            is_shut_down: self.is_shut_down,
        }
    }
}

impl Registry {
    /// Lists a new engine and applies its settings. Returns the generation before which inserts into
    /// it are invalid.
    pub(super) fn add_engine(&self, engine: &Arc<Engine>) -> Generation {
        let controls = self.controls.lock();
        self.engines.push(Arc::downgrade(engine));
        let (settings, overrides) =
            (controls.get_settings(engine.get_name()), controls.get_overrides(engine.get_name()));
        engine.set_overrides(overrides);
        let invalidated_at = match settings.mode {
            Some(_) => settings.invalidated_at,
            None => settings.invalidated_at.max(controls.default_mode_changed_at),
        };
        drop(controls);
        if invalidated_at != Generation::default() && overrides.mode == Mode::Enabled {
            engine.publish_invalidation(InvalidationKind::Invalidate, None);
        }
        invalidated_at
    }

    pub(crate) fn get_mode(&self, name: &str) -> Mode {
        self.controls.lock().get_overrides(name).mode
    }

    pub(crate) fn list_engines(&self, name: Option<&str>) -> Vec<Arc<Engine>> {
        let engines = self.engines.upgrade_all().into_iter().map(|(_, engine)| engine);
        engines.filter(|engine| name.is_none_or(|name| engine.get_name() == name)).collect()
    }

    pub(crate) fn change_settings(&self, name: &str, change: ControlChange) {
        let engines = self.update_controls(Some(name), |controls| {
            let previous_mode = controls.get_overrides(name).mode;
            let settings = controls.by_name.entry(name.to_owned()).or_default();
            match change {
                ControlChange::Ttl(ttl) => settings.ttl = Some(ttl),
                ControlChange::Capacity(capacity) => settings.capacity = Some(capacity),
                ControlChange::Mode(mode) => {
                    if mode != previous_mode {
                        settings.invalidated_at = Generation::advance();
                    } else if settings.mode.is_none() {
                        settings.invalidated_at =
                            settings.invalidated_at.max(controls.default_mode_changed_at);
                    }
                    settings.mode = Some(mode);
                }
            }
        });
        for engine in engines {
            match change {
                ControlChange::Ttl(_) => engine.enforce_ttl(),
                ControlChange::Capacity(_) => engine.enforce_capacity(),
                ControlChange::Mode(_) => {}
            }
        }
    }

    pub(crate) fn set_default_mode(&self, mode: Mode) {
        self.update_controls(None, |controls| {
            if std::mem::replace(&mut controls.default_mode, mode) != mode {
                controls.default_mode_changed_at = Generation::advance();
            }
        });
    }

    pub(crate) fn invalidate_all(&self, name: &str) -> Delivery {
        let engines = self.update_controls(Some(name), |controls| {
            controls.by_name.entry(name.to_owned()).or_default().invalidated_at =
                Generation::advance();
        });
        let invalidate = |engine: &Arc<Engine>| {
            let _write = LocalWriteGuard::begin_write();
            let delivery = engine.publish_invalidation(InvalidationKind::Invalidate, None);
            engine.apply_invalidation(InvalidationKind::Invalidate, None);
            delivery
        };
        let deliveries: Vec<_> = engines.iter().map(invalidate).collect();
        Delivery::from_acknowledgement(async {
            for delivery in deliveries {
                delivery.await?;
            }
            Ok(())
        })
    }

    pub(crate) async fn shut_down(&self) {
        let engines = self.update_controls(None, |controls| controls.is_shut_down = true);
        for engine in &engines {
            engine.stop_maintenance();
        }
        let load_watchers: Vec<_> = engines.into_iter().map(Engine::watch_running_loads).collect();
        for has_running_load in load_watchers {
            while has_running_load() {
                tokio::time::sleep(SHUTDOWN_POLL_INTERVAL).await;
            }
        }
        if let Some(publisher) = self.get_tag_publisher()
            && let Err(error) = publisher.flush().await
        {
            tracing::warn!("shutdown has not flushed every Redis write: {error}");
        }
    }

    /// Runs `update`, and then applies the settings to the engines called `name`, or to all of them.
    /// Returns those engines.
    fn update_controls(
        &self,
        name: Option<&str>,
        update: impl FnOnce(&mut ControlTable),
    ) -> Vec<Arc<Engine>> {
        // Declared before the guard, because dropping an engine drops its values.
        let all_engines;
        let mut controls = self.controls.lock();
        update(&mut controls);
        all_engines = self.list_engines(None);
        let is_selected = |engine: &&Arc<Engine>| name.is_none_or(|name| engine.get_name() == name);
        let engines: Vec<_> = all_engines.iter().filter(is_selected).cloned().collect();
        for engine in &engines {
            engine.set_overrides(controls.get_overrides(engine.get_name()));
        }
        engines
    }
}
