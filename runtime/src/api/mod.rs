//! The public handles and free functions.

mod cache;
mod control;
#[cfg(feature = "redis")]
mod distributed;
mod isolation;
mod origin;
mod scope;
mod stats;
mod tags;
mod task_locals;

pub use cache::Cache;
pub use control::{Control, get_control, set_default_mode, shutdown};
pub use isolation::{Isolation, isolate};
pub use origin::Origin;
pub use scope::{bypass, bypass_sync, observe, observe_sync, refresh, refresh_sync};
pub use stats::all_stats;
pub use tags::{expire_tag, invalidate_tag};
pub use task_locals::propagate_task_local;
