//! User code that panics or calls the cache, at each point where the cache runs user code.

use super::prelude::*;

use std::cell::Cell;

/// A point at which the cache runs user code.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Hook {
    Clone(Role),
    Drop(Role),
    Ttl,
    Weight,
    Tags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Key,
    Value,
    Error,
    Argument,
}

const HOOKS: [Hook; 11] = [
    Hook::Clone(Role::Key),
    Hook::Clone(Role::Value),
    Hook::Clone(Role::Error),
    Hook::Drop(Role::Key),
    Hook::Drop(Role::Value),
    Hook::Drop(Role::Error),
    Hook::Drop(Role::Argument),
    Hook::Ttl,
    Hook::Weight,
    Hook::Tags,
    Hook::Clone(Role::Argument),
];

/// The only key whose user code runs the action.
const FAULTY_ID: u64 = 0;
const KEY_COUNT: u64 = 6;

type Action = fn();

thread_local! {
    static ACTION: Cell<Option<(Hook, Action)>> = const { Cell::new(None) };
    static IS_ACTION_RUNNING: Cell<bool> = const { Cell::new(false) };
    static ACTION_COUNT: Cell<u64> = const { Cell::new(0) };
    /// The number of live `Instrumented` values of the other keys.
    static LIVE_COUNT: Cell<u64> = const { Cell::new(0) };
}

fn run_hook(hook: Hook, id: u64) {
    let Some((selected_hook, action)) = ACTION.get() else { return };
    if hook != selected_hook || id != FAULTY_ID || std::thread::panicking() {
        return;
    }
    if IS_ACTION_RUNNING.replace(true) {
        return;
    }
    ACTION_COUNT.set(ACTION_COUNT.get() + 1);
    let result = std::panic::catch_unwind(action);
    IS_ACTION_RUNNING.set(false);
    if let Err(payload) = result {
        std::panic::resume_unwind(payload);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Instrumented {
    role: Role,
    id: u64,
}

impl Instrumented {
    fn new(role: Role, id: u64) -> Self {
        LIVE_COUNT.set(LIVE_COUNT.get() + u64::from(id != FAULTY_ID));
        Instrumented { role, id }
    }
}

impl Clone for Instrumented {
    fn clone(&self) -> Self {
        run_hook(Hook::Clone(self.role), self.id);
        Instrumented::new(self.role, self.id)
    }
}

impl Drop for Instrumented {
    fn drop(&mut self) {
        LIVE_COUNT.set(LIVE_COUNT.get() - u64::from(self.id != FAULTY_ID));
        run_hook(Hook::Drop(self.role), self.id);
    }
}

static CACHE: Cache<Instrumented, Instrumented> = Cache::new();

#[stampede_cached(
    cache = CACHE, skip(db, _argument), swr = "10s", capacity = 20,
    ttl = |value: &Instrumented| { run_hook(Hook::Ttl, value.id); secs(60 + 40 * value.id) },
    weight = |value: &Instrumented| { run_hook(Hook::Weight, value.id); 1 },
    tags = [{ run_hook(Hook::Tags, key.id); "tag" }],
)]
async fn get(
    db: &Db,
    key: Instrumented,
    _argument: &Instrumented,
) -> Result<Instrumented, Instrumented> {
    match db.read().await {
        Ok(_) => Ok(Instrumented::new(Role::Value, key.id)),
        Err(_) => Err(Instrumented::new(Role::Error, key.id)),
    }
}

#[stampede_cached(ttl = "10m", skip(db))]
async fn get_dependent(db: &Db, id: u64) {
    call_and_check(db, id).await;
}

fn create_key(id: u64) -> Instrumented {
    Instrumented::new(Role::Key, id)
}

async fn call_and_check(db: &Db, id: u64) {
    let argument = Instrumented::new(Role::Argument, id);
    let (Ok(result) | Err(result)) = get(db, create_key(id), &argument).await;
    assert_eq!(result.id, id);
}

/// Runs `operation` three times concurrently for each key. Only the faulty key's tasks may panic.
async fn run_for_each_key<F>(operation: impl Fn(u64) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let callers = spawn_callers(3 * KEY_COUNT, |index| operation(index % KEY_COUNT));
    for (index, caller) in (0..).zip(callers.0) {
        let result = timeout(secs(1), caller).await.expect("a call is blocked");
        let id = index % KEY_COUNT;
        assert!(result.is_ok() || id == FAULTY_ID, "key {id} failed with {:?}", ACTION.get());
    }
    sleep(millis(50)).await;
}

/// Takes every key through inserts, misses, hits, refreshes, failures, cancellation, eviction,
/// invalidation and expiry, then checks that nothing leaked.
async fn run_workload() {
    let (_guard, db) = (isolate(), create_mock_db(10));
    let call = |id| call_and_check(db, id);
    let insert = async |id| _ = CACHE.insert(create_key(id), Instrumented::new(Role::Value, id));
    let invalidate = async |id| _ = CACHE.invalidate(&create_key(id));

    run_for_each_key(insert).await;
    spawn(call(1)).await.expect("a pending insert of another key failed the first call");
    assert!((1..KEY_COUNT).all(|id| CACHE.peek(&create_key(id)).is_some()));
    run_for_each_key(invalidate).await;
    run_for_each_key(call).await;
    run_for_each_key(|id| get_dependent(db, id)).await;
    run_for_each_key(async |id| _ = CACHE.expire(&create_key(id))).await;
    run_for_each_key(call).await;
    run_for_each_key(insert).await;
    run_for_each_key(invalidate).await;
    db.set_failing(true);
    run_for_each_key(call).await;
    db.set_failing(false);
    run_for_each_key(|id| async move { _ = timeout(millis(5), call(id)).await }).await;
    run_for_each_key(call).await;
    for id in 100..200 {
        for _ in 0..3 {
            spawn(call(id)).await.expect("an eviction failed a call of another key");
        }
    }
    run_for_each_key(call).await;
    invalidate_tag("tag");
    sleep(secs(31)).await;
    run_for_each_key(call).await;

    sleep(secs(3_600)).await;
    let stats = CACHE.stats();
    let remaining = (stats.entries, stats.loads_running, LIVE_COUNT.get());
    assert_eq!(remaining, (0, 0, 0), "(entries, loads, values) with {:?}", ACTION.get());
}

fn run_workload_at_each_hook(action: Action) {
    // An inline load does not clone its arguments.
    for hook in HOOKS.into_iter().filter(|hook| !INLINE || *hook != Hook::Clone(Role::Argument)) {
        println!("hook = {hook:?}");
        run_with_watchdog(async move || {
            ACTION.set(Some((hook, action)));
            run_workload().await;
            assert!(ACTION_COUNT.get() > 0, "{hook:?} never ran");
        });
    }
}

#[test]
fn panic_at_any_hook_affects_only_its_key() {
    run_workload_at_each_hook(|| std::panic::resume_unwind(Box::new("in user code")));
}

#[test]
fn any_hook_can_read_cache_and_write_other_key() {
    run_workload_at_each_hook(|| {
        _ = (CACHE.stats(), all_stats(), CACHE.peek(&create_key(FAULTY_ID)));
        CACHE.insert(create_key(50), Instrumented::new(Role::Value, 1));
        CACHE.invalidate(&create_key(50));
        // Every tag applies to a pending insert, and the workload checks that those are kept.
        if CACHE.stats().misses > 0 {
            invalidate_tag("other tag");
        }
    });
}

#[test]
fn any_hook_can_invalidate_its_own_key() {
    run_workload_at_each_hook(|| _ = CACHE.invalidate(&create_key(FAULTY_ID)));
}

#[test]
fn option_expression_can_call_its_cache() {
    static ROWS: Cache<u64, u64> = Cache::new();
    fn call_cache() -> usize {
        ROWS.insert(2, 20);
        ROWS.invalidate(&3);
        _ = (ROWS.peek(&2), ROWS.stats(), all_stats());
        100
    }
    #[stampede_cached(ttl = secs(call_cache() as u64), capacity = call_cache(), cache = ROWS, skip(db))]
    async fn get(db: &Db, _id: u64) -> u64 {
        db.read().await.unwrap()
    }
    run_with_watchdog(async || {
        assert_eq!((get(create_mock_db(0), 1).await, ROWS.peek(&2)), (1, Some(20)));
    });
}

#[tokio::test(start_paused = true)]
async fn option_expression_panic_keeps_pending_inserts_for_next_call() {
    thread_local!(static SHOULD_PANIC: Cell<bool> = const { Cell::new(true) });
    static ROWS: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = { assert!(!SHOULD_PANIC.take()); secs(60) }, cache = ROWS, skip(db))]
    async fn get(db: &Db, _id: u64) -> u64 {
        db.read().await.unwrap()
    }
    let db = create_mock_db(0);
    ROWS.insert(2, 20);
    assert!(spawn(get(db, 1)).await.unwrap_err().is_panic());
    assert_eq!((get(db, 1).await, get(db, 2).await), (1, 20));
}
