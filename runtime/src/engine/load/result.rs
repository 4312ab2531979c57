//! How a load ends, for its leader and for its followers.

use std::any::Any;
use std::sync::Arc;

use super::batch::FailedChunk;
use crate::invalidation::{Generation, ResultSources};
use crate::policy::Freshness;
use crate::stats::LoadOutcome;
use crate::store::Entry;
use crate::types::{ErasedResult, ErasedSharedError, Error};

pub(crate) enum LoadResult {
    /// A value, or "not found".
    Loaded(ErasedResult),
    /// Any other error, with the copy for the followers if it can be shared.
    Failed(Option<ErasedSharedError>),
    Panicked(Box<dyn Any + Send>),
    TimedOut,
    /// The origin did not admit the load.
    Rejected(Error),
    Cancelled,
}

impl LoadResult {
    pub(super) fn get_outcome(&self) -> LoadOutcome {
        match self {
            LoadResult::Loaded(result) if result.get_value().is_some() => LoadOutcome::Value,
            LoadResult::Loaded(_) => LoadOutcome::NotFound,
            LoadResult::Failed(_) => LoadOutcome::Error,
            LoadResult::Panicked(_) => LoadOutcome::Panicked,
            LoadResult::TimedOut => LoadOutcome::TimedOut,
            LoadResult::Rejected(_) => LoadOutcome::Rejected,
            LoadResult::Cancelled => LoadOutcome::Cancelled,
        }
    }
}

/// A load's result, and the body's own error, which only the leader is given.
pub(crate) struct LoadOutput<E> {
    pub(crate) result: LoadResult,
    pub(crate) own_error: Option<E>,
}

impl<E> From<LoadResult> for LoadOutput<E> {
    fn from(result: LoadResult) -> Self {
        LoadOutput { result, own_error: None }
    }
}

/// What any caller can be given: a result, or an error from this library.
pub(crate) type CallResult = Result<ErasedResult, Error>;

/// What a caller passes on to its observer and to its enclosing load.
#[derive(Clone)]
pub(in crate::engine) struct ResultInfo {
    pub(in crate::engine) freshness: Freshness,
    pub(in crate::engine) sources: ResultSources,
    pub(in crate::engine) start_generation: Generation,
    /// Whether a nested call of the load failed with an error from this library.
    pub(in crate::engine) has_nested_rejection: bool,
}

impl ResultInfo {
    /// For a result that no load produced.
    pub(in crate::engine) fn create_empty() -> Self {
        let (sources, start_generation) = (ResultSources::default(), Generation::MAX);
        ResultInfo {
            freshness: Freshness::NONE,
            sources,
            start_generation,
            has_nested_rejection: false,
        }
    }

    pub(in crate::engine) fn from_entry(entry: &Entry) -> Self {
        let metadata = entry.get_metadata();
        let sources = metadata.get_sources().clone();
        let loaded_at = sources.get_oldest_data_time(metadata.get_stored_time());
        ResultInfo {
            freshness: Freshness { loaded_at, fresh_until: metadata.get_fresh_deadline() },
            sources,
            start_generation: metadata.get_start_generation(),
            has_nested_rejection: false,
        }
    }
}

/// The end of a load, in a form that its followers can be given.
#[derive(Clone)]
pub(in crate::engine) struct SharedOutcome {
    pub(in crate::engine) result: CallResult,
    /// Whether a stale value is better than `result`.
    pub(in crate::engine) is_failure: bool,
    pub(in crate::engine) info: ResultInfo,
    /// A waiter that arrived in a later generation must not use `result`. A dependency or a value tag
    /// of the load changed, perhaps before that waiter arrived but before the load knew of it.
    pub(in crate::engine) max_arrival_generation: Generation,
    /// Set if the failure is that of a batch function's body.
    pub(in crate::engine) failed_chunk: Option<Arc<FailedChunk>>,
}

/// The end of a load, for its leader.
pub(in crate::engine) struct CommittedLoad<E> {
    pub(in crate::engine) output: LoadOutput<E>,
    pub(in crate::engine) info: ResultInfo,
    /// Whether the commit removed the leader from the flight.
    pub(in crate::engine) is_leader_removed: bool,
}

impl CommittedLoad<!> {
    pub(super) fn with_error_type<E>(self) -> CommittedLoad<E> {
        CommittedLoad {
            output: self.output.result.into(),
            info: self.info,
            is_leader_removed: self.is_leader_removed,
        }
    }
}
