//! A call that the store could not serve at once.

use std::sync::Arc;

use super::maintenance::Reloader;
use super::{Engine, LoaderFuture, PreviousValue};
use crate::context::{CallContext, CallMode, Served};
use crate::invalidation::{
    Generation, InvalidationKind, ResultSources, TagSet, invalidate_key_dependents,
};
use crate::policy::{Freshness, LookupDecision, NO_EARLY_REFRESH_SAMPLE};
use crate::stats::HitKind;
use crate::time::clock;
use crate::types::{CachedResult, ErasedKey, ErasedResult, Value};

/// What a caller and the load that it starts have in common. It does not change once it is shared.
pub(super) struct LoadRequest {
    pub(super) engine: Arc<Engine>,
    pub(super) key: ErasedKey,
    pub(super) tags: TagSet,
    /// The caller's context, with the mode that applies to this function.
    pub(super) context: CallContext,
    /// XFetch's input. It is taken once, so that the decision is the same under the key lock.
    pub(super) random_sample: u32,
    pub(super) capabilities: FunctionCapabilities,
    pub(super) reloader: Option<Arc<Reloader>>,
    /// Whether the load is for `bypass_if`. It runs in its caller, and its result is not stored.
    pub(super) is_private: bool,
}

/// What the engine has to know about a function's signature.
#[derive(Clone, Copy, Default)]
pub(crate) struct FunctionCapabilities {
    /// Whether its arguments and its result can be sent to another task.
    pub(crate) can_spawn: bool,
    /// Whether its callers block their threads while they wait.
    pub(crate) is_synchronous: bool,
    /// Whether an [`Error`](crate::Error) can be converted to the function's error.
    pub(crate) converts_errors: bool,
    /// Whether the function has errors that only the leader of a load can be given.
    pub(crate) has_unshared_errors: bool,
    /// Whether `negative` applies to every error.
    pub(crate) caches_errors: bool,
    pub(crate) returns_option: bool,
    pub(crate) has_not_found_variant: bool,
    pub(crate) is_batch: bool,
}

impl LoadRequest {
    /// A request that inherits nothing from a caller.
    pub(super) fn new(engine: Arc<Engine>, key: ErasedKey) -> Self {
        LoadRequest {
            engine,
            key,
            tags: TagSet::EMPTY,
            context: CallContext::default(),
            random_sample: NO_EARLY_REFRESH_SAMPLE,
            capabilities: FunctionCapabilities::default(),
            reloader: None,
            is_private: false,
        }
    }

    /// Under `refresh`, expires what was built from the key's old value, unless the call is nested.
    pub(super) fn expire_dependents_if_refreshed(&self) {
        let LoadRequest { engine, key, context, .. } = self;
        if context.mode == CallMode::Refresh && context.inherited_since.is_none() {
            let get_caller = || context.load.as_ref()?.get_dependent().cloned();
            invalidate_key_dependents(
                &engine.invalidation_log,
                key.get_hash(),
                InvalidationKind::Expire,
                get_caller,
            );
        }
    }

    /// The same request without its caller's context, for a background refresh.
    pub(super) fn to_background_request(&self) -> Self {
        LoadRequest {
            tags: self.tags.clone(),
            capabilities: self.capabilities,
            reloader: self.reloader.clone(),
            ..LoadRequest::new(self.engine.clone(), self.key.clone())
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MissKind {
    /// The store has nothing to serve.
    Load,
    /// The store has an entry, and needs the call's arguments to refresh it.
    Refresh,
    /// The store has an entry, but the call yields first. Its task has had many hits on that entry, and
    /// may be keeping the entry's refresh from running.
    Yield,
    /// The call runs a load that it does not share or store.
    Private,
    /// The call runs its body directly.
    Bypass,
}

/// A request on its way to the executor, which the expansion can still add to.
pub struct Miss {
    request: Arc<LoadRequest>,
    kind: MissKind,
}

impl Miss {
    pub(super) fn new(request: LoadRequest, kind: MissKind) -> Self {
        Miss { request: Arc::new(request), kind }
    }

    /// Whether `exists` applies: there is nothing to serve, and the cache is not bypassed.
    pub fn requires_load(&self) -> bool {
        self.kind == MissKind::Load
    }

    pub(super) fn requires_yield(&self) -> bool {
        self.kind == MissKind::Yield
    }

    /// Whether the key has an entry that is due for a refresh.
    pub(crate) fn is_refresh(&self) -> bool {
        self.kind == MissKind::Refresh
    }

    pub(super) fn get_engine(&self) -> &Engine {
        &self.request.engine
    }

    /// Ends a call for which `exists` was false.
    pub fn reject_as_not_found<T>(self) -> CachedResult<T> {
        let LoadRequest { engine, context, .. } = &*self.request;
        engine.record_hit(&engine.store.pin(), HitKind::Negative);
        context.record_served(Served::Negative, || Freshness::NONE);
        CachedResult::NotFound
    }

    pub(crate) fn locate_previous_value<T: Value>(&self) -> PreviousValue<T> {
        PreviousValue::new(&self.request)
    }

    /// Ends a call that has no body. It is served an entry that is only due for a refresh.
    pub(crate) fn serve_without_refresh(self) -> Option<ErasedResult> {
        if !matches!(self.kind, MissKind::Refresh | MissKind::Yield) {
            return None;
        }
        let LoadRequest { engine, key, context, .. } = &*self.request;
        let (guard, now) = (engine.store.pin(), clock::now());
        let (entry, timing) = engine.get_valid_entry(key, &guard)?;
        if timing.decide_lookup(&engine.policy, now, NO_EARLY_REFRESH_SAMPLE)
            == LookupDecision::Miss
        {
            return None;
        }
        let (kind, served) = engine.classify_hit(&timing, now);
        engine.record_hit(&guard, kind);
        engine.record_entry_read(entry, context, served);
        Some(entry.clone_result())
    }

    /// Gives the call its `tags`.
    #[must_use]
    pub fn with_tags(mut self, names: &[&str]) -> Self {
        let request = self.get_request_mut();
        request.tags = request.engine.tags.intern_tags(names);
        request.engine.note_tag_use(&request.tags);
        // The enclosing load depends on these tags even if the call ends with no result to carry them.
        if let Some(dependent) = request.engine.get_dependent(&request.context) {
            let sources = ResultSources { tags: request.tags.clone(), dependent: None };
            dependent.add_sources(&sources, Generation::get_current());
        }
        self
    }

    /// For `refresh_ahead`. `create_body` runs the body again, on clones of the call's arguments.
    pub(crate) fn with_reloader(
        mut self,
        capabilities: FunctionCapabilities,
        create_body: Box<dyn Fn() -> LoaderFuture + Send + Sync>,
    ) -> Self {
        self.get_request_mut().reloader = Some(Arc::new(Reloader::new(capabilities, create_body)));
        self
    }

    /// The context in which to run the body directly, if the call bypasses the cache. The call is then
    /// counted as served that way.
    pub(crate) fn take_bypass_context(&mut self) -> Option<CallContext> {
        if self.kind != MissKind::Bypass {
            return None;
        }
        let mut context = std::mem::take(&mut self.get_request_mut().context);
        context.record_served(Served::Bypass, || Freshness::NONE);
        if context.mode != CallMode::Cached {
            context.inherited_since.get_or_insert_with(Generation::advance);
        }
        Some(context)
    }

    pub(super) fn into_request(mut self, capabilities: FunctionCapabilities) -> Arc<LoadRequest> {
        let is_private = self.kind == MissKind::Private;
        let request = self.get_request_mut();
        request.capabilities = capabilities;
        request.capabilities.can_spawn &= !is_private;
        request.is_private = is_private;
        self.request
    }

    fn get_request_mut(&mut self) -> &mut LoadRequest {
        Arc::get_mut(&mut self.request).expect("a request is shared only after it has a waiter")
    }
}
