//! What is stored in Redis and sent on its channel. Nothing here does I/O.

pub(super) mod codec;
pub(super) mod entry;
pub(super) mod keyspace;
pub(super) mod message;
pub(super) mod scripts;
