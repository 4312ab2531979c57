mod cancellation;
mod coalescing;
mod conditional_invalidation;
mod cycles;
mod dependencies;
mod early_refresh;
mod errors;
mod fallback;
mod invalidation;
mod isolation;
mod memory;
mod modes;
mod negative;
mod nested_expiry;
mod nesting;
mod origin;
mod outage;
mod panics;
mod scopes;
mod settings;
mod stale;
mod stalled_loads;
mod statistics;
mod superseded_loads;
mod tags;
mod ttl;
mod untracked;
mod user_code;
mod value_tags;
mod wakers;
mod write_operations;

mod prelude {
    pub(super) use super::super::{Db, INLINE, create_mock_db};
    pub(super) use crate::prelude::*;
}
