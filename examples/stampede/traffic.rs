//! An open-loop load generator: each call is a task, so latency does not reduce the call rate.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::ProgressBar;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::flags::Settings;
use crate::origin::{Database, Row, Unavailable};
use crate::service::Service;
use crate::span_log::{Span, SpanLog};

/// The parameters that all runs of a scenario share.
pub(crate) struct Traffic {
    pub(crate) settings: Settings,
    pub(crate) database: fn(Settings) -> Database,
    /// The ids below this count are loaded simultaneously before the measurement starts.
    pub(crate) warm_id_count: u64,
    pub(crate) get_call_id: fn(u64) -> u64,
}

/// The measurements of one run.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) name: &'static str,
    pub(crate) queries: SpanLog,
    /// The calls that were pending after their first poll.
    pub(crate) waits: SpanLog,
    pub(crate) error_count: usize,
    /// The time at which each row was first returned to a caller.
    pub(crate) first_served: BTreeMap<Row, Duration>,
    /// The maximum delay between the scheduled and the actual start of a call.
    pub(crate) max_start_delay: Duration,
    latency_nanos: Histogram<u64>,
}

struct Call {
    span: Span,
    scheduled_at: Duration,
    has_waited: bool,
    result: Result<Option<Row>, Unavailable>,
}

impl Traffic {
    /// Warms a new service, makes the scheduled calls to `get`, and waits for every result.
    pub(crate) async fn measure_run<T, E, F>(
        &self,
        name: &'static str,
        get: impl Fn(Service, u64) -> F,
    ) -> Run
    where
        T: Into<Option<Row>> + Send + 'static,
        E: Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        eprintln!("running: {name}");
        let progress = ProgressBar::new(self.settings.get_call_count());
        let service = Service::new((self.database)(self.settings), self.settings.ttl);
        let warming = (0..self.warm_id_count).map(|id| get(service.clone(), id));
        warming.collect::<JoinSet<_>>().join_all().await;

        let mut run = Run::new(name);
        let mut calls = JoinSet::new();
        let started_at = service.db.start_measurement();
        for call_index in 0..self.settings.get_call_count() {
            let scheduled_at = Duration::from_secs(call_index) / self.settings.rate;
            if started_at.elapsed() < scheduled_at {
                sleep_until(started_at + scheduled_at).await;
                progress.set_position(call_index);
                while let Some(call) = calls.try_join_next() {
                    run.record_call(call);
                }
            }
            let id = (self.get_call_id)(call_index);
            calls.spawn(time_call(started_at, scheduled_at, id, get(service.clone(), id)));
        }
        while let Some(call) = calls.join_next().await {
            run.record_call(call);
        }

        progress.finish_and_clear();
        run.queries = service.db.take_queries();
        run
    }
}

impl Run {
    pub(crate) fn get_latency_quantile(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.latency_nanos.value_at_quantile(quantile))
    }

    /// Returns the end time of the last query or call.
    pub(crate) fn get_end_time(&self) -> Duration {
        self.queries.get_end_time().max(self.waits.get_end_time())
    }

    fn new(name: &'static str) -> Self {
        Self {
            name,
            queries: SpanLog::default(),
            waits: SpanLog::default(),
            error_count: 0,
            first_served: BTreeMap::new(),
            max_start_delay: Duration::ZERO,
            latency_nanos: Histogram::new(3).expect("three digits is a supported precision"),
        }
    }

    fn record_call(&mut self, call: Result<Call, JoinError>) {
        let call = call.expect("no call panics");
        self.latency_nanos += (call.span.end - call.span.start).as_nanos() as u64;
        self.max_start_delay =
            self.max_start_delay.max(call.span.start.saturating_sub(call.scheduled_at));
        match call.result {
            Ok(Some(row)) => _ = self.first_served.entry(row).or_insert(call.span.end),
            Ok(None) => {}
            Err(Unavailable) => self.error_count += 1,
        }
        if call.has_waited {
            self.waits.push(call.span);
        }
    }
}

/// Times `call`. A wait is detected by the poll count, so that CPU contention is not counted as
/// one.
async fn time_call<T: Into<Option<Row>>, E>(
    started_at: Instant,
    scheduled_at: Duration,
    id: u64,
    call: impl Future<Output = Result<T, E>>,
) -> Call {
    let mut call = pin!(call);
    let mut poll_count = 0;
    let start = started_at.elapsed();
    let counted = poll_fn(|context| {
        poll_count += 1;
        call.as_mut().poll(context)
    });
    let result = counted.await.map(Into::into).map_err(|_| Unavailable);
    let end = started_at.elapsed();
    Call { span: Span { id, start, end }, scheduled_at, has_waited: poll_count > 1, result }
}
