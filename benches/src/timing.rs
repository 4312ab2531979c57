//! Interleaved timing of adapters, which run as tasks on the workers of a tokio runtime.

use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

use crate::adapter::{AdapterRef, Operation};
use crate::table::Table;

pub(crate) const ROUND_COUNT: usize = 15;

/// The target duration of one sample of one adapter.
const SAMPLE_DURATION: Duration = Duration::from_millis(30);

/// The number of individually timed operations per thread, for the tail latency.
const TAIL_SAMPLE_COUNT: usize = 100_000;

pub(crate) fn create_runtime(worker_count: usize) -> Runtime {
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(worker_count).enable_time().build();
    runtime.expect("the runtime starts")
}

/// Runs `future` on a worker thread, like a server's request handler.
pub(crate) fn run_on_worker<T: Send + 'static>(
    runtime: &Runtime,
    future: impl Future<Output = T> + Send + 'static,
) -> T {
    runtime.block_on(runtime.spawn(future)).unwrap()
}

pub(crate) fn fill_cache<K: Send + Sync + 'static>(
    runtime: &Runtime,
    adapter: AdapterRef<K>,
    keys: impl IntoIterator<Item = K>,
) {
    let operations: Vec<_> = keys.into_iter().map(Operation::Call).collect();
    run_on_worker(runtime, async move { adapter.run_operations(&operations).await });
}

/// An adapter, and the number of tasks that call it concurrently.
#[derive(Clone, Copy)]
pub(crate) struct BenchmarkCase<K: 'static> {
    pub(crate) name: &'static str,
    pub(crate) adapter: AdapterRef<K>,
    pub(crate) caller_count: usize,
}

pub(crate) fn create_cases<K>(
    adapters: &[AdapterRef<K>],
    caller_count: usize,
) -> Vec<BenchmarkCase<K>> {
    let case = |&adapter: &AdapterRef<K>| BenchmarkCase {
        name: adapter.get_name(),
        adapter,
        caller_count,
    };
    adapters.iter().map(case).collect()
}

/// Measures, for each case, the median time per operation per thread over `ROUND_COUNT` rounds, and
/// the 99.9th percentile of single operations. Operations are generated before timing starts.
pub(crate) fn run_interleaved<K: Copy + Send + Sync>(
    title: &str,
    runtime: &Runtime,
    cases: &[BenchmarkCase<K>],
    mut generate_operation: impl FnMut() -> Operation<K>,
) -> Table {
    let mut samples = vec![Vec::new(); cases.len()];
    let mut counts = vec![10_000; cases.len()];
    for round in 0..=ROUND_COUNT {
        for (index, &case) in cases.iter().enumerate() {
            let count = counts[index];
            let spans = run_concurrently(
                runtime,
                case,
                count,
                &mut generate_operation,
                |adapter, operations| async move {
                    let start = Instant::now();
                    adapter.run_operations(&operations).await;
                    (start, Instant::now())
                },
            );
            let start = spans.iter().map(|span| span.0).min().unwrap();
            let elapsed = spans.iter().map(|span| span.1).max().unwrap() - start;
            counts[index] = (count as f64 * SAMPLE_DURATION.div_duration_f64(elapsed)) as usize + 1;
            // The first round is a warmup, and calibrates the operation count to `SAMPLE_DURATION`.
            if round > 0 {
                samples[index].push(to_nanos(elapsed) / count as f64);
            }
        }
    }

    let mut table = Table::new(title, &["median ns", "p99.9 ns"]);
    for (&case, samples) in cases.iter().zip(samples) {
        let time_operations = |adapter: AdapterRef<K>, operations: Vec<_>| async move {
            adapter.time_operations(&operations).await
        };
        let times = run_concurrently(
            runtime,
            case,
            TAIL_SAMPLE_COUNT,
            &mut generate_operation,
            time_operations,
        );
        let tail = compute_quantile(times.into_iter().flatten().map(to_nanos).collect(), 0.999);
        table.add_row(case.name, [compute_median(samples), tail]);
    }
    table
}

/// Runs `work` in each task of `case`, with `operations_per_thread` operations for each busy
/// worker.
fn run_concurrently<K: Send + Sync, F: Future<Output: Send> + Send + 'static>(
    runtime: &Runtime,
    case: BenchmarkCase<K>,
    operations_per_thread: usize,
    generate_operation: &mut impl FnMut() -> Operation<K>,
    work: impl Fn(AdapterRef<K>, Vec<Operation<K>>) -> F,
) -> Vec<F::Output> {
    let thread_count = case.caller_count.min(runtime.metrics().num_workers());
    let operation_count = operations_per_thread * thread_count;
    let futures: Vec<_> = (0..case.caller_count)
        .map(|caller_index| {
            let indices = (caller_index..operation_count).step_by(case.caller_count);
            work(case.adapter, indices.map(|_| generate_operation()).collect())
        })
        .collect();
    // The barrier blocks its thread, so it starts tasks simultaneously only if each has a worker.
    let barrier = (case.caller_count == thread_count).then(|| Arc::new(Barrier::new(thread_count)));
    let start = |future: F| {
        let barrier = barrier.clone();
        runtime.spawn(async move {
            if let Some(barrier) = barrier {
                barrier.wait();
            }
            future.await
        })
    };
    let tasks: Vec<_> = futures.into_iter().map(start).collect();
    let join = |task| runtime.block_on(task);
    tasks.into_iter().map(join).map(Result::unwrap).collect()
}

pub(crate) fn to_nanos(duration: Duration) -> f64 {
    duration.as_nanos() as f64
}

pub(crate) fn to_millis(duration: Duration) -> f64 {
    to_nanos(duration) / 1e6
}

pub(crate) fn compute_median(samples: Vec<f64>) -> f64 {
    compute_quantile(samples, 0.5)
}

pub(crate) fn compute_quantile(mut samples: Vec<f64>, quantile: f64) -> f64 {
    let rank = ((samples.len() - 1) as f64 * quantile).round() as usize;
    *samples.select_nth_unstable_by(rank, f64::total_cmp).1
}
