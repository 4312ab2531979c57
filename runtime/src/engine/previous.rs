//! `previous`: the value that a load replaces.
//!
//! The body reads it after its load is registered. An invalidation therefore either hides the value,
//! or supersedes the load, whose result is then not stored.

use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use super::Engine;
use super::request::LoadRequest;
use crate::context::{CallContext, CallMode};
use crate::types::{CachedResult, ErasedKey, Value, downcast_result};

/// The location of a key's entry. `refresh_ahead` retains it in that entry, so the engine is not owned.
#[derive(Clone)]
pub struct PreviousValue<T> {
    engine: Weak<Engine>,
    key: ErasedKey,
    value_type: PhantomData<fn() -> T>,
}

impl<T: Value> PreviousValue<T> {
    pub(super) fn new(request: &LoadRequest) -> Self {
        let (engine, key) = (Arc::downgrade(&request.engine), request.key.clone());
        PreviousValue { engine, key, value_type: PhantomData }
    }

    /// The entry's value, even if it has expired. It is `None` under `refresh` and `bypass`.
    pub fn get_value(self) -> Option<T> {
        if CallContext::with_current(|context| context.mode != CallMode::Cached) {
            return None;
        }
        let engine = self.engine.upgrade()?;
        let result = engine.get_valid_entry(&self.key, &engine.store.pin())?.0.clone_result();
        match downcast_result(result) {
            CachedResult::Value(value) => Some(value),
            _ => None,
        }
    }
}
