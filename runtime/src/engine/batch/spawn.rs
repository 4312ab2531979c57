//! Running a batch load in a task.

use std::future::poll_fn;
use std::sync::Arc;

use super::{BatchCall, WindowOptions};
use crate::engine::load::LoadSpan;
use crate::engine::load::batch::{BatchLoad, Member, Reply};
use crate::engine::task_locals::TaskLocals;
use crate::engine::{Engine, LoaderFuture};
use crate::invalidation::Generation;
use crate::singleflight::DetachedPermit;
use crate::stats::LoadCause;
use crate::support::sync::Mutex;
use crate::support::task::try_spawn_task;
use crate::types::ErasedValue;

type CreateBody = Box<dyn FnMut(Vec<ErasedValue>) -> LoaderFuture + Send>;

/// Runs the function's body for any ids, on clones of one call's other arguments. The lock lets tasks
/// share arguments that are not `Sync`.
#[derive(Clone)]
pub(crate) struct SpawnableBody(Arc<Mutex<CreateBody>>);

impl SpawnableBody {
    pub(crate) fn new(create_body: CreateBody) -> Self {
        SpawnableBody(Arc::new(Mutex::new(create_body)))
    }

    pub(crate) fn create_body(&self, ids: Vec<ErasedValue>) -> LoaderFuture {
        self.0.lock()(ids)
    }
}

/// What a task takes from the call that spawns it.
pub(super) struct LoadTask {
    body: SpawnableBody,
    task_locals: TaskLocals,
    max_size: usize,
    span: LoadSpan,
    reloaded_since: Option<Generation>,
    /// Set for a background refresh, which counts as one detached load until it ends.
    permit: Option<DetachedPermit>,
}

impl LoadTask {
    pub(super) fn with_permit(self, permit: DetachedPermit) -> Self {
        LoadTask { permit: Some(permit), ..self }
    }

    /// Spawns the load, or adds `members` to an open window and drops this task.
    pub(super) fn start_load(
        self,
        engine: &Arc<Engine>,
        members: Vec<Member>,
        window: Option<WindowOptions>,
    ) {
        match window {
            Some(window) => engine.add_to_window(members, window, self.max_size, self),
            None => _ = try_spawn_task(Box::pin(self.run_load(members))),
        }
    }

    pub(super) async fn run_load(self, members: Vec<Member>) {
        let LoadTask { body, task_locals, max_size, span, reloaded_since, permit: _permit } = self;
        let mut load = BatchLoad::new(members, max_size, span, reloaded_since);
        let mut create_body = |ids| task_locals.wrap_body(body.create_body(ids));
        poll_fn(|cx| {
            load.poll(cx, &mut create_body, &mut |channel, error| channel.send(Reply::Error(error)))
        })
        .await;
    }
}

impl BatchCall {
    pub(super) fn create_task(
        &self,
        span: LoadSpan,
        reloaded_since: Option<Generation>,
    ) -> LoadTask {
        LoadTask {
            body: self.spawnable_body.clone().expect("only a spawnable function spawns a load"),
            task_locals: TaskLocals::capture(),
            max_size: self.max_size,
            span,
            reloaded_since,
            permit: None,
        }
    }

    /// A call under `refresh` does not use the window, because its nested calls inherit that mode.
    pub(super) fn spawn_misses(&self, members: Vec<Member>, window: Option<WindowOptions>) {
        let engine = &self.first_request.engine;
        let span = LoadSpan::for_leader(&engine.name, LoadCause::Miss);
        let window = window.filter(|_| self.reloaded_since.is_none());
        self.create_task(span, self.reloaded_since).start_load(engine, members, window);
    }
}
