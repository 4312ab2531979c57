//! Distributed singleflight and a shared cache tier, through Redis or Valkey.
//!
//! Name a cache with [`Cache::distributed`](crate::Cache::distributed) and call [`install`] once.
//! Memory stays the first tier, and trouble with Redis is never a caller's error.
//!
//! ```no_run
//! use stampede_cached::{Cache, redis, stampede_cached};
//!
//! static PRICES: Cache<u64, u32> = Cache::distributed("prices");
//!
//! #[stampede_cached(ttl = "60s", cache = PRICES)]
//! async fn price(product: u64) -> u32 {
//!     499
//! }
//!
//! # fn main() -> Result<(), redis::InstallError> {
//! redis::install(redis::Config::new("redis://127.0.0.1", "shop"))?;
//! # Ok(())
//! # }
//! ```

mod config;
mod connection;
mod dependencies;
mod exit;
mod key_index;
mod lease;
mod outbox;
mod protocol;
mod read;
mod reader;
mod serializer;
mod stats;
mod subscriber;
mod supervisor;
mod tier;
mod writer;

pub use crate::stats::{LinkState, RedisStats};
pub use config::{Config, InstallError};

pub(crate) use tier::{RedisTagPublisher, create_tier_config};

use crate::registry::Registry;
use connection::state::SharedConnection;

/// Connects this process's distributed caches to Redis.
///
/// It returns at once, whether or not Redis is up. A background thread connects and reconnects for
/// as long as the process lives.
///
/// # Errors
///
/// A setting is not valid, or this is the second call.
///
/// ```
/// use stampede_cached::redis::{Config, install};
///
/// let error = install(Config::new("localhost", "shop")).unwrap_err();
/// assert!(error.to_string().contains("the URL is not valid"));
/// ```
pub fn install(config: Config) -> Result<(), InstallError> {
    supervisor::start_supervisor(config)?;
    exit::register_exit_hook();
    Registry::get_global().set_tag_publisher(&RedisTagPublisher);
    Ok(())
}

/// Returns the state of the connection to Redis, for a health check.
///
/// ```
/// use stampede_cached::redis::{LinkState, link_state};
///
/// assert_eq!(link_state(), LinkState::NotInstalled);
/// ```
pub fn link_state() -> LinkState {
    SharedConnection::get_link_state()
}
