//! Other attributes on the same function keep working.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use stampede_cached::stampede_cached;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber, instrument};

use crate::harness::*;

/// Records each span as `name(fields)`.
struct SpanRecorder(Arc<Mutex<Vec<String>>>);

impl Subscriber for SpanRecorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == module_path!()
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let fields: Vec<_> = span.fields().iter().map(|field| field.name()).collect();
        self.0.lock().unwrap().push(format!("{}({})", span.metadata().name(), fields.join(", ")));
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Returns the spans of a run of `assert_caches_result`, which makes ten calls and four loads.
fn record_spans(
    call: impl Fn() -> std::pin::Pin<Box<dyn Future<Output = u8> + Send>>,
) -> Vec<String> {
    let spans = Arc::default();
    tracing::subscriber::with_default(SpanRecorder(Arc::clone(&spans)), || {
        assert_caches_result(Spawned, 3, call)
    });
    spans.lock().unwrap().clone()
}

#[derive(Clone, Debug, Hash, PartialEq, Eq)]
struct Service(u8);

impl Service {
    #[instrument]
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn above(&self, id: u8) -> u8 {
        simulate_load(self.0 + id).await
    }

    #[stampede_cached(ttl = "60s", swr = get_swr())]
    #[instrument]
    async fn below(&self, id: u8) -> u8 {
        simulate_load(self.0 + id).await
    }
}

#[test]
fn instrument_above_covers_each_load() {
    assert_eq!(record_spans(|| Box::pin(Service(1).above(2))), ["above(self, id)"; 4]);
}

#[test]
fn instrument_below_covers_each_call() {
    assert_eq!(record_spans(|| Box::pin(Service(1).below(2))), ["below(self, id)"; 10]);
}

#[test]
fn instrument_works_on_both_sides_under_async_trait() {
    #[async_trait]
    trait Pairs {
        async fn outer(&self, pair: (u8, u8)) -> u8;
        async fn inner(&self, pair: (u8, u8)) -> u8;
    }
    #[async_trait]
    impl Pairs for Service {
        #[instrument(skip_all)]
        #[stampede_cached(ttl = "60s", swr = get_swr())]
        async fn outer(&self, (a, b): (u8, u8)) -> u8 {
            simulate_load(self.0 + a + b).await
        }

        #[stampede_cached(ttl = "60s", swr = get_swr())]
        #[instrument(skip_all)]
        async fn inner(&self, (a, b): (u8, u8)) -> u8 {
            simulate_load(self.0 + a + b).await
        }
    }
    assert_eq!(record_spans(|| Service(1).outer((1, 1))), ["outer()"; 4]);
    assert_eq!(record_spans(|| Service(1).inner((1, 1))), ["inner()"; 10]);
}

#[test]
fn cfg_removes_the_function_from_either_side() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    #[cfg(not(test))]
    async fn f() -> Missing {}
    #[cfg(test)]
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f() -> u8 {
        simulate_load(1).await
    }
    assert_caches_result(Spawned, 1, f);
}
