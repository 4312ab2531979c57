//! Connections to Redis, and the state that every cache shares about them.
//!
//! No connection here reconnects by itself. A hidden reconnection could reach a restarted server, or
//! skip messages, without the supervisor knowing.

pub(super) mod endpoint;
pub(super) mod locator;
pub(super) mod node;
pub(super) mod progress;
pub(super) mod sentinel;
pub(super) mod session;
pub(super) mod state;
pub(super) mod subscription;
