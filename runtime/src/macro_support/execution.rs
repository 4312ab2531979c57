//! The two execution modes of a load: in a spawned task, or inline in the future of its caller.

use std::pin::Pin;
use std::task::{Context, Poll};

use sync_wrapper::SyncFuture;

use super::arguments::{Capture, Moved, MovedArgument};
use super::return_adapter::{AdapterFactory, ReturnAdapter};
use super::specialization::{False, True};
use crate::engine::{
    LoadOutput, LoaderFuture, Miss, handle_inline_miss, handle_spawned_miss, yield_to_parent_load,
};
use crate::support::task::BoxFuture;
use crate::types::{TYPE_MISMATCH_MESSAGE, Value};

/// A call that waits for a spawned load. It is `Sync`, as the future of the uncached function may be.
type SpawnedCall<'a, R> = SyncFuture<BoxFuture<'a, R>>;

/// The mode of a function whose arguments and result can all be sent to a task.
#[derive(Clone, Copy)]
pub struct Spawned;

/// The mode of every other function.
#[derive(Clone, Copy)]
pub struct Inline;

impl True {
    /// A type that can be sent to a task leaves `mode` unchanged.
    pub fn select_mode<Mode>(self, mode: Mode) -> Mode {
        mode
    }
}

impl False {
    /// A type that cannot be sent to a task makes the function inline.
    pub fn select_mode<Mode>(self, _: Mode) -> Inline {
        Inline
    }
}

/// Calls a closure as `FnOnce`, so that its result may own the captured variables.
pub fn call_once<R>(closure: impl FnOnce() -> R) -> R {
    closure()
}

#[allow(missing_docs)]
impl Spawned {
    pub fn is_inline(self) -> bool {
        false
    }

    pub fn capture_argument<P: Capture<V>, V>(self, _: P, argument: V) -> P::Captured {
        P::capture_argument(argument)
    }

    /// The body's type is erased immediately, so that functions with the same types share the code that follows.
    /// The compiler quotes the line of `F`'s bound, so its comment is part of the error message.
    pub fn call<'a, T: Value, E: Send + 'static, R: Send + 'static, A, F>(
        self,
        miss: Miss,
        create_adapter: AdapterFactory<R, T, E>,
        arguments: impl FnOnce() -> A + Send + 'a,
        body: impl FnOnce(A) -> F + Send + 'a,
    ) -> SpawnedCall<'a, R>
    where
        F: Future<Output = R> + Send + 'static, // If the body is not `Send`, add the option `inline`.
    {
        call_boxed(miss, create_adapter, Box::new(move || Box::pin(body(arguments()))))
    }

    /// Like `call`, and retains the arguments so that `refresh_ahead` can run the body again.
    pub fn call_with_reloader<T: Value, E: Send + 'static, R: Send + 'static, A, F>(
        self,
        miss: Miss,
        create_adapter: AdapterFactory<R, T, E>,
        arguments: impl FnOnce() -> A,
        body: impl Fn(A) -> F + Copy + Send + Sync + 'static,
    ) -> SpawnedCall<'static, R>
    where
        A: Clone + Send + Sync + 'static,
        F: Future<Output = R> + Send + 'static, // `refresh_ahead` requires a body that is `Send`.
    {
        let arguments = arguments();
        let retained_arguments = arguments.clone();
        let reload = move || erase_body(Box::pin(body(retained_arguments.clone())), create_adapter);
        let miss = miss.with_reloader(create_adapter().get_capabilities(true), Box::new(reload));
        self.call(miss, create_adapter, || arguments, body)
    }
}

fn call_boxed<'a, T: Value, E: Send + 'static, R: 'static>(
    mut miss: Miss,
    create_adapter: AdapterFactory<R, T, E>,
    body: Box<dyn FnOnce() -> BoxFuture<'static, R> + Send + 'a>,
) -> SpawnedCall<'a, R> {
    SyncFuture::new(Box::pin(async move {
        if let Some(context) = miss.take_bypass_context() {
            return context.run(body()).await;
        }
        let mut body = Some(body);
        let mut create_body =
            || erase_body(body.take().expect("a body runs once")(), create_adapter);
        let capabilities = create_adapter().get_capabilities(true);
        let result = handle_spawned_miss(miss, capabilities, &mut create_body).await;
        yield_to_parent_load().await;
        let result =
            result.map_err(|own_error| *own_error.downcast().expect(TYPE_MISMATCH_MESSAGE));
        create_adapter().convert_call_result(result)
    }))
}

fn erase_body<T: Value, E: Send + 'static, R: 'static>(
    body: BoxFuture<'static, R>,
    create_adapter: AdapterFactory<R, T, E>,
) -> LoaderFuture {
    Box::pin(async move {
        let LoadOutput { result, own_error } = ClassifiedBody(body, create_adapter).await;
        LoadOutput { result, own_error: own_error.map(|own_error| Box::new(own_error) as _) }
    })
}

#[allow(missing_docs)]
impl Inline {
    pub fn is_inline(self) -> bool {
        true
    }

    pub fn capture_argument<P, V>(self, _: P, argument: V) -> MovedArgument<V> {
        Moved::capture_argument(argument)
    }

    /// The future is `Send` exactly when the body's is.
    pub fn call<T: Value, E, R, A, F: Future<Output = R>>(
        self,
        miss: Miss,
        create_adapter: AdapterFactory<R, T, E>,
        arguments: impl FnOnce() -> A,
        body: impl FnOnce(A) -> F,
    ) -> Pin<Box<impl Future<Output = R>>> {
        Self::run_miss(miss, create_adapter, body(arguments()))
    }

    /// As `call`, for an adapter that depends on values that are known only at run time.
    pub(crate) fn run_miss<T: Value, E, R>(
        mut miss: Miss,
        create_adapter: impl Fn() -> ReturnAdapter<R, T, E> + Copy + Unpin,
        body: impl Future<Output = R>,
    ) -> Pin<Box<impl Future<Output = R>>> {
        let body = Box::pin(body);
        Box::pin(async move {
            if let Some(context) = miss.take_bypass_context() {
                return context.run(body).await;
            }
            let (capabilities, body) =
                (create_adapter().get_capabilities(false), ClassifiedBody(body, create_adapter));
            // An error may not be `Send`, so it is returned immediately, and the enclosing load resumes later.
            let shared = match handle_inline_miss(miss, capabilities, body).await {
                Ok(shared) => shared,
                own_error => return create_adapter().convert_call_result(own_error),
            };
            yield_to_parent_load().await;
            create_adapter().convert_call_result(Ok(shared))
        })
    }
}

/// A body future whose output is converted to the engine's load result.
struct ClassifiedBody<F, Factory>(F, Factory);

impl<F, Factory, R, T: Value, E> Future for ClassifiedBody<F, Factory>
where
    F: Future<Output = R> + Unpin,
    Factory: Fn() -> ReturnAdapter<R, T, E> + Unpin,
{
    type Output = LoadOutput<E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<LoadOutput<E>> {
        Pin::new(&mut self.0).poll(cx).map(|result| self.1().classify_result(result))
    }
}
