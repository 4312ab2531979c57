//! Multi-process tests against a real Redis, with injected process, network and server faults.

mod harness;

mod batch;
mod cluster;
mod configuration;
mod delivery;
mod format;
mod invalidation;
mod leases;
mod nested;
mod options;
mod outages;
mod reconnection;
mod rollback;
mod sentinel;
mod time;
