//! Random acyclic graphs of nested cached functions.
//!
//! Each node has a versioned row, and its value lists the oldest version of every row that it was
//! derived from. A write increments a row's version and then invalidates or expires that node
//! only, so the dependency records alone must keep the other nodes correct.
//!
//! # Invariants
//! - No call, nested or not, returns data that was invalidated before the call started.
//! - No call reports data as fresh that was expired before the call started.
//! - Invalidating a key leaves the nodes that do not depend on it cached.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stampede_cached::{
    Cache, Served, expire_tag, invalidate_tag, isolate, observe, refresh, stampede_cached,
};
use stampede_cached_tests::{BoxFuture, create_paused_runtime, millis, secs};
use tokio::time::{Instant, sleep, timeout};

const OPERATION_COUNT: usize = 120;
const CACHE_COUNT: usize = 4;

type NodeId = usize;

/// The oldest version of each row that a result was derived from.
type Versions = BTreeMap<NodeId, u64>;

#[derive(Clone)]
struct Value {
    node: NodeId,
    versions: Versions,
}

/// A failure also carries versions, because a caller may derive its own value from it.
type NodeResult = Result<Value, Versions>;

struct InjectedPanic;

#[derive(Clone, Copy, Debug)]
enum Function {
    Spawned,
    Inline,
    ValueTagged,
}

#[derive(Debug)]
struct CacheOptions {
    function: Function,
    ttl: Duration,
    swr: Duration,
    stale_if_error: Duration,
    negative: Duration,
    capacity: usize,
}

#[derive(Debug)]
struct Node {
    cache_index: usize,
    children: Vec<NodeId>,
    is_concurrent: bool,
}

#[derive(Clone, Copy, Default)]
struct Row {
    version: u64,
    /// Older versions have been invalidated.
    min_valid_version: u64,
    /// Older versions have been invalidated or expired.
    min_fresh_version: u64,
}

struct State {
    rng: StdRng,
    rows: Vec<Row>,
    has_faults: bool,
    log: Vec<(Instant, String)>,
    /// The library would catch a panic inside a load, so violations are reported at the end.
    violations: Vec<String>,
}

struct Graph {
    nodes: Vec<Node>,
    options: [CacheOptions; CACHE_COUNT],
    caches: [Cache<NodeId, Value>; CACHE_COUNT],
    state: Mutex<State>,
}

fn get_tag(node: NodeId) -> String {
    format!("node {node}")
}

macro_rules! define_functions {
    ($node:ident; $($name:ident($($option:tt)*);)*) => {$(
        #[stampede_cached(
            cache = graph.caches[index], key = $node, ttl = graph.options[index].ttl,
            swr = graph.options[index].swr, stale_if_error = graph.options[index].stale_if_error,
            negative = graph.options[index].negative, capacity = graph.options[index].capacity,
            $($option)*
        )]
        async fn $name(graph: Arc<Graph>, index: usize, $node: NodeId) -> NodeResult {
            graph.load_node($node).await
        }
    )*};
}

define_functions! { node;
    get_spawned(tags = [get_tag(node)]);
    get_inline(tags = [get_tag(node)], inline);
    get_value_tagged(value_tags = |value: &Value| [get_tag(value.node)]);
}

impl Graph {
    fn create_random(mut rng: StdRng) -> Arc<Self> {
        let options = std::array::from_fn(|_| {
            let mut choose_millis = |choices: &[u64]| millis(*choices.choose(&mut rng).unwrap());
            CacheOptions {
                ttl: choose_millis(&[0, 300, 3_600_000, 3_600_000]),
                swr: choose_millis(&[0, 500, 60_000]),
                stale_if_error: choose_millis(&[0, 60_000]),
                negative: choose_millis(&[0, 0, 60_000]),
                capacity: *[1, 100, 100].choose(&mut rng).unwrap(),
                function: *[Function::Spawned, Function::Inline, Function::ValueTagged]
                    .choose(&mut rng)
                    .unwrap(),
            }
        });
        let nodes: Vec<_> = (0..rng.random_range(2..=8))
            .map(|node| Node {
                cache_index: rng.random_range(0..CACHE_COUNT),
                children: (0..node).filter(|_| rng.random_bool(0.4)).collect(),
                is_concurrent: rng.random_bool(0.5),
            })
            .collect();
        let rows = vec![Row::default(); nodes.len()];
        let state = State { rng, rows, has_faults: true, log: Vec::new(), violations: Vec::new() };
        Arc::new(Graph { nodes, options, caches: Default::default(), state: Mutex::new(state) })
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn record_event(&self, event: String) {
        self.lock_state().log.push((Instant::now(), event));
    }

    fn record_violation(&self, violation: String) {
        self.record_event(format!("VIOLATION: {violation}"));
        self.lock_state().violations.push(violation);
    }

    fn choose_below(&self, limit: usize) -> usize {
        self.lock_state().rng.random_range(0..limit)
    }

    fn should_inject_fault(&self, probability: f64) -> bool {
        let mut state = self.lock_state();
        state.has_faults && state.rng.random_bool(probability)
    }

    async fn wait_random_delay(&self) {
        match self.choose_below(4) {
            0 => {}
            1 => tokio::task::yield_now().await,
            _ => sleep(millis(self.choose_below(30) as u64)).await,
        }
    }

    /// Calls the node's cached function and checks the result against the earlier writes.
    fn call_node(self: Arc<Self>, node: NodeId) -> BoxFuture<'static, (NodeResult, Served)> {
        Box::pin(async move {
            let (rows, index) = (self.lock_state().rows.clone(), self.nodes[node].cache_index);
            let call: BoxFuture<NodeResult> = match self.options[index].function {
                Function::Spawned => Box::pin(get_spawned(self.clone(), index, node)),
                Function::Inline => Box::pin(get_inline(self.clone(), index, node)),
                Function::ValueTagged => Box::pin(get_value_tagged(self.clone(), index, node)),
            };
            self.record_event(format!("a call of node {node} starts"));
            let (result, observation) = observe(call).await;
            let (Ok(Value { versions, .. }) | Err(versions)) = &result;
            let served = observation.served().unwrap();
            let is_fresh = observation.fresh_for() > Some(Duration::ZERO);
            self.record_event(format!(
                "node {node} returns {versions:?}: {served:?}, is_ok = {}, is_fresh = {is_fresh}",
                result.is_ok()
            ));
            for (row, version) in versions {
                if *version < rows[*row].min_valid_version {
                    self.record_violation(format!("node {node} returned invalidated row {row}"));
                } else if is_fresh && *version < rows[*row].min_fresh_version {
                    self.record_violation(format!("node {node} is fresh with expired row {row}"));
                }
            }
            (result, served)
        })
    }

    async fn load_node(self: Arc<Self>, node: NodeId) -> NodeResult {
        self.record_event(format!("a load of node {node} starts"));
        self.wait_random_delay().await;
        let mut versions = Versions::from([(node, self.lock_state().rows[node].version)]);
        let calls = self.nodes[node].children.iter().map(|child| self.call_child(*child));
        let mut child_versions = Vec::new();
        if self.nodes[node].is_concurrent {
            child_versions = join_all(calls).await;
        } else {
            for call in calls {
                child_versions.push(call.await);
            }
        }
        for (row, version) in child_versions.into_iter().flatten() {
            let oldest_version = versions.entry(row).or_insert(version);
            *oldest_version = version.min(*oldest_version);
        }
        self.wait_random_delay().await;
        self.record_event(format!("a load of node {node} ends with {versions:?}"));
        if self.should_inject_fault(0.02) {
            resume_unwind(Box::new(InjectedPanic));
        }
        if !self.should_inject_fault(0.15) {
            return Ok(Value { node, versions });
        }
        // A failure has no value to take a tag from, so a tag write cannot reach it.
        if matches!(self.options[self.nodes[node].cache_index].function, Function::ValueTagged) {
            versions.remove(&node);
        }
        Err(versions)
    }

    /// Makes a nested call, which is sometimes cancelled, and handles its failure.
    async fn call_child(self: &Arc<Self>, child: NodeId) -> Versions {
        self.wait_random_delay().await;
        let time_limit = if self.should_inject_fault(0.1) { millis(10) } else { secs(3_600) };
        match timeout(time_limit, self.clone().call_node(child)).await {
            Ok((Ok(Value { versions, .. }) | Err(versions), _)) => versions,
            Err(_) => Versions::new(),
        }
    }

    fn write_row(&self, node: NodeId) {
        let cache = &self.caches[self.nodes[node].cache_index];
        let mut row = self.lock_state().rows[node];
        row.version += 1;
        let value = Value { node, versions: Versions::from([(node, row.version)]) };
        let (operation, _) = match self.choose_below(9) {
            0 | 1 => ("invalidate", cache.invalidate(&node)),
            2 => ("invalidate_tag", invalidate_tag(get_tag(node))),
            3 => ("invalidate_all", cache.invalidate_all()),
            4 => ("insert", cache.insert(node, value)),
            5 | 6 => ("expire", cache.expire(&node)),
            7 => ("expire_tag", expire_tag(get_tag(node))),
            _ => ("expire_all", cache.expire_all()),
        };
        row.min_fresh_version = row.version;
        if !operation.starts_with("expire") {
            row.min_valid_version = row.version;
        }
        self.lock_state().rows[node] = row;
        self.record_event(format!("{operation} node {node} at version {}", row.version));
    }

    async fn apply_random_operations(self: &Arc<Self>) {
        let mut callers = Vec::new();
        for _ in 0..OPERATION_COUNT {
            let node = self.choose_below(self.nodes.len());
            match self.choose_below(100) {
                0..45 => callers.push(tokio::spawn(self.clone().call_node(node))),
                45..49 => {
                    self.record_event(format!("refresh node {node}"));
                    callers.push(tokio::spawn(refresh(self.clone().call_node(node))));
                }
                49..70 => self.write_row(node),
                70..76 => callers.last().map_or((), |caller| caller.abort()),
                76..97 => sleep(millis(self.choose_below(150) as u64)).await,
                _ => sleep(secs(40)).await,
            }
            self.wait_random_delay().await;
        }
        for caller in callers {
            match timeout(secs(20), caller).await {
                Err(_) => self.record_violation("a call is blocked".to_owned()),
                Ok(Err(error)) if error.is_panic() => {
                    if !error.into_panic().is::<InjectedPanic>() {
                        self.record_violation("the library panicked".to_owned());
                    }
                }
                Ok(_) => {}
            }
        }
    }

    fn depends_on(&self, node: NodeId, other: NodeId) -> bool {
        node == other
            || self.nodes[node].children.iter().any(|child| self.depends_on(*child, other))
    }

    /// Checks that one invalidation removes exactly its dependents, of the nodes that stay cached.
    async fn check_invalidation_precision(self: &Arc<Self>) {
        self.lock_state().has_faults = false;
        sleep(secs(10)).await;
        for cache in &self.caches {
            cache.invalidate_all();
        }
        for node in 0..self.nodes.len() {
            _ = self.clone().call_node(node).await;
        }
        let target = self.choose_below(self.nodes.len());
        self.caches[self.nodes[target].cache_index].invalidate(&target);
        for (node, Node { cache_index, .. }) in self.nodes.iter().enumerate() {
            let options = &self.options[*cache_index];
            let is_retained = options.ttl > secs(60) && options.capacity >= self.nodes.len();
            let is_cached = self.caches[*cache_index].peek(&node).is_some();
            if is_retained && is_cached == self.depends_on(node, target) {
                self.record_violation(format!(
                    "node {node} has is_cached = {is_cached} after invalidating node {target}"
                ));
            }
        }
    }
}

pub(crate) fn run_simulation(seed: u64) {
    create_paused_runtime().block_on(async {
        let (_guard, start) = (isolate(), Instant::now());
        let graph = Graph::create_random(StdRng::seed_from_u64(seed));
        graph.apply_random_operations().await;
        graph.check_invalidation_precision().await;
        let state = graph.lock_state();
        let Some(violation) = state.violations.first() else { return };
        for (time, event) in &state.log {
            println!("{:>10.3}  {event}", (*time - start).as_secs_f64());
        }
        panic!("{violation}\n{:?}\n{:?}", graph.nodes, graph.options);
    });
}
