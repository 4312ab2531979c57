//! The listeners and the graceful shutdown.
//!
//! On shutdown the server stops accepting connections, finishes its requests and writes, and then
//! calls `stampede_cached::shutdown`. That order matters: a request can start a background refresh
//! or queue an invalidation for Redis, and `shutdown` waits for both.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::catalog::Catalog;
use crate::{admin, routes};

/// The limit on each of the two shutdown steps, so that a stalled client or query cannot block exit.
const SHUTDOWN_STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Listeners {
    pub(crate) public: TcpListener,
    pub(crate) admin: Option<TcpListener>,
}

impl Listeners {
    pub(crate) async fn bind(port: u16, admin_port: Option<u16>) -> anyhow::Result<Self> {
        let public = bind_loopback(port).await?;
        let admin = match admin_port {
            Some(port) => Some(bind_loopback(port).await?),
            None => None,
        };
        Ok(Self { public, admin })
    }
}

async fn bind_loopback(port: u16) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    listener.with_context(|| format!("cannot listen on port {port}"))
}

/// Warms the caches and serves requests until `shutdown_signal` completes, then shuts down.
pub(crate) async fn serve_until(
    listeners: Listeners,
    catalog: Catalog,
    shutdown_signal: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let warmup_task = tokio::spawn(routes::warm_until_success(catalog.clone()));
    if let Some(listener) = listeners.admin {
        tokio::spawn(axum::serve(listener, admin::create_router()).into_future());
    }
    let router = routes::create_router(catalog.clone(), warmup_task.abort_handle());
    let (stop_sender, stop_receiver) = oneshot::channel::<()>();
    let server = axum::serve(listeners.public, router)
        .with_graceful_shutdown(async { _ = stop_receiver.await });
    let server_task = tokio::spawn(server.into_future());

    shutdown_signal.await;
    drop(stop_sender);
    let drain_result = timeout(SHUTDOWN_STEP_TIMEOUT, async {
        server_task.await??;
        catalog.wait_for_writes().await;
        anyhow::Ok(())
    })
    .await;
    warmup_task.abort();
    // The caches shut down even if draining failed, so that completed writes reach Redis.
    let cache_result = timeout(SHUTDOWN_STEP_TIMEOUT, stampede_cached::shutdown()).await;

    let describe_timeout = |work| format!("{work} did not finish within {SHUTDOWN_STEP_TIMEOUT:?}");
    drain_result.with_context(|| describe_timeout("requests"))??;
    cache_result.with_context(|| describe_timeout("cache loads or Redis writes"))?;
    Ok(())
}

#[cfg(unix)]
pub(crate) fn listen_for_shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(crate) fn listen_for_shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
