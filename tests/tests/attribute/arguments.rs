//! Each way of taking an argument, and whether it leaves the function spawned.

use std::borrow::Cow;
use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use stampede_cached::stampede_cached;
use tokio::time::sleep;

use crate::harness::*;

#[test]
fn references_are_cloned_for_spawned_load() {
    #[derive(Clone, Hash, PartialEq, Eq)]
    struct Id(usize);
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(text: &str, bytes: &[u8], id: &Id, path: &Path, fixed: &'static str) -> usize {
        simulate_load(text.len() + bytes.len() + id.0 + path.iter().count() + fixed.len()).await
    }
    assert_caches_result(Spawned, 9, || async {
        f(&String::from("ab"), &[1], &Id(3), Path::new("a/b"), "c").await
    });
}

#[test]
fn optional_references_are_cloned_for_spawned_load() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(text: Option<&str>, number: Option<&u8>) -> String {
        simulate_load(format!("{text:?} {number:?}")).await
    }
    assert_caches_result(Spawned, "Some(\"a\") None".to_owned(), || async {
        f(Some(&String::from("a")), None).await
    });
}

#[test]
fn named_lifetime_is_spawned_unless_body_names_it() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn with_inferred_lifetime<'a, 'b: 'a>(a: &'a str, b: &'b str) -> usize {
        simulate_load(a.len() + b.len()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn with_named_lifetime<'a>(a: &'a str, b: &'a str) -> usize {
        let longer: &'a str = a.max(b);
        simulate_load(longer.len()).await
    }
    assert_caches_result(Spawned, 3, || with_inferred_lifetime("a", "bc"));
    assert_caches_result(Inline, 2, || with_named_lifetime("a", "bc"));
}

#[test]
fn nested_borrows_are_keys_and_make_the_function_inline() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn slice(names: &[&str], ids: Vec<&u8>) -> String {
        simulate_load(format!("{} {ids:?}", names.concat())).await
    }
    assert_caches_result(Inline, "ab [1]".to_owned(), || async {
        slice(&[&String::from("a"), "b"], vec![&1]).await
    });
}

#[test]
fn cow_is_converted_to_owned_for_spawned_load() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn cow(name: Cow<'_, str>) -> String {
        simulate_load(name.into_owned()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn or_else<'a>(mut bytes: Cow<'a, [u8]>, fallback: &'a [u8]) -> usize {
        if bytes.is_empty() {
            bytes = Cow::Borrowed(fallback);
        }
        simulate_load(bytes.len()).await
    }
    #[stampede_cached(ttl = "60s", refresh_ahead)]
    async fn with_refresh_ahead(name: Cow<'_, str>) -> usize {
        simulate_load(name.len()).await
    }
    assert_caches_result(Spawned, "a".to_owned(), || async {
        cow(Cow::Borrowed(&String::from("a"))).await
    });
    assert_caches_result(Spawned, 2, || or_else(Cow::Borrowed(&[]), &[1, 2]));
    assert_load_count(1, 1, async || with_refresh_ahead(Cow::Borrowed(&String::from("a"))).await);
    assert_load_count(1, ["a", "a"].map(String::from), async || {
        [cow("a".into()).await, cow(String::from("a").into()).await]
    });
}

#[test]
fn other_type_named_cow_makes_function_inline() {
    struct Cow<'a>(&'a str);
    #[stampede_cached(ttl = "60s", swr = get_swr(), key = name.0)]
    async fn f(name: Cow<'_>) -> usize {
        simulate_load(name.0.len()).await
    }
    assert_caches_result(Inline, 1, || async { f(Cow(&String::from("a"))).await });
}

#[test]
fn uncapturable_argument_makes_function_inline() {
    struct Connection(u8);
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(db))]
    async fn exclusive(db: &mut Connection) -> u8 {
        db.0 += 1;
        simulate_load(db.0).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(db))]
    async fn not_clone(db: &Connection) -> u8 {
        simulate_load(db.0).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(db))]
    async fn object(db: &(dyn Fn() -> u8 + Sync)) -> u8 {
        simulate_load(db()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(db))]
    async fn not_send(db: Rc<u8>) -> u8 {
        simulate_load(*db).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(db))]
    async fn not_sync(db: &Cell<u8>) -> u8 {
        simulate_load(db.get()).await
    }
    assert_caches_result(Inline, 1, || async { exclusive(&mut Connection(0)).await });
    assert_caches_result(Inline, 1, || not_clone(&Connection(1)));
    assert_caches_result(Inline, 1, || object(&|| 1));
    assert_caches_local_result(Inline, 1, || not_send(Rc::new(1)));
    assert_caches_local_result(Inline, 1, || async { not_sync(&Cell::new(1)).await });
}

#[test]
fn owned_argument_is_moved_and_need_not_be_clone() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(source))]
    async fn f(source: Box<dyn FnOnce(&str) -> usize + Send>, name: String) -> usize {
        simulate_load(source(&name)).await
    }
    assert_caches_result(Spawned, 2, || f(Box::new(str::len), "ab".to_owned()));
}

#[test]
fn inline_accepts_non_send_body() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), inline)]
    async fn f(mut id: u8) -> u8 {
        id += 1;
        *simulate_load(Rc::new(id)).await
    }
    assert_caches_local_result(Inline, 2, || f(1));
}

#[test]
fn parameter_patterns_bind_their_variables() {
    struct State<T>(T);
    struct Page {
        number: u8,
        _size: u8,
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(db))]
    async fn f(
        State(db): State<Arc<u8>>,
        mut x: u8,
        (a, b): (u8, u8),
        _: f64,
        &c: &u8,
        Page { number, .. }: &Page,
    ) -> u8 {
        x += a + b + c;
        simulate_load(*db + x + number).await
    }
    assert_caches_result(Spawned, 21, || {
        f(State(Arc::new(1)), 2, (3, 4), 0.5, &5, &Page { number: 6, _size: 0 })
    });
}

#[test]
#[allow(clippy::toplevel_ref_arg)]
fn ref_patterns_bind_references() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn shared(ref name: String) -> usize {
        simulate_load(name.len()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn exclusive(ref mut name: String) -> usize {
        name.push('!');
        simulate_load(name.len()).await
    }
    assert_caches_result(Spawned, 1, || shared("a".to_owned()));
    assert_caches_result(Inline, 2, || exclusive("a".to_owned()));
}

#[test]
fn cfg_parameter_is_in_key_only_when_enabled() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(#[cfg(not(test))] disabled: Missing, #[cfg(test)] enabled: u8, id: &str) -> String {
        simulate_load(format!("{enabled}{id}")).await
    }
    assert_caches_result(Spawned, "1a".to_owned(), || f(1, "a"));
    assert_load_count(2, ["1a", "2a"].map(String::from), async || {
        [f(1, "a").await, f(2, "a").await]
    });
}

#[test]
fn fresh_hit_clones_no_argument() {
    static CLONE_COUNT: AtomicU32 = AtomicU32::new(0);
    #[derive(Hash, PartialEq, Eq)]
    struct CloneCounter;
    impl Clone for CloneCounter {
        fn clone(&self) -> Self {
            CLONE_COUNT.fetch_add(1, Relaxed);
            CloneCounter
        }
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(db))]
    async fn f(
        db: &CloneCounter,
        owned: CloneCounter,
        borrowed: &CloneCounter,
        optional: Option<&CloneCounter>,
        slice: &[CloneCounter],
    ) {
        simulate_load(()).await;
    }
    run_scenario(async || {
        let call =
            || f(&CloneCounter, CloneCounter, &CloneCounter, Some(&CloneCounter), &[CloneCounter]);
        call().await;
        assert!(CLONE_COUNT.swap(0, Relaxed) > 0);
        call().await;
        assert_eq!((get_load_count(), CLONE_COUNT.load(Relaxed)), (1, 0));
    });
}

#[test]
fn guard_argument_outlives_body() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(_guard))]
    async fn f(_guard: Arc<()>) -> usize {
        let weak = Arc::downgrade(&_guard);
        simulate_load(()).await;
        weak.strong_count()
    }
    assert_caches_result(Spawned, 1, || f(Arc::new(())));
}

/// Asserts that the first argument is alive at the end of the body, in a miss and in a refresh.
fn assert_guard_outlives_body(get_strong_count: impl AsyncFn(Arc<()>, Weak<()>) -> usize) {
    run_scenario(async || {
        for delay_seconds in [61, 1, 0] {
            let guard = Arc::new(());
            let observer = Arc::downgrade(&guard);
            assert_eq!(get_strong_count(guard, observer).await, 1);
            sleep(Duration::from_secs(delay_seconds)).await;
        }
        assert_eq!(get_load_count(), 2);
    });
}

#[test]
fn wildcard_argument_outlives_body() {
    struct Permit(#[expect(dead_code)] Arc<()>);
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(observer))]
    #[tracing::instrument]
    async fn with_wildcard(_: Permit, observer: Weak<()>) -> usize {
        simulate_load(observer).await.strong_count()
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(observer))]
    async fn with_tuple((Permit(..), observer): (Permit, Weak<()>)) -> usize {
        simulate_load(observer).await.strong_count()
    }
    assert_guard_outlives_body(|guard, observer| with_wildcard(Permit(guard), observer));
    assert_guard_outlives_body(|guard, observer| with_tuple((Permit(guard), observer)));
}

#[test]
fn wildcard_argument_outlives_body_under_async_trait() {
    #[async_trait]
    trait Service {
        #[stampede_cached(ttl = "60s", swr = get_swr(), skip(observer))]
        async fn run_spawned(_: Arc<()>, observer: Weak<()>) -> usize {
            simulate_load(observer).await.strong_count()
        }

        #[stampede_cached(ttl = "60s", swr = get_swr(), skip(observer), inline)]
        async fn run_inline(_: Arc<()>, observer: Weak<()>) -> usize {
            simulate_load(observer).await.strong_count()
        }
    }
    impl Service for () {}
    assert_guard_outlives_body(<()>::run_spawned);
    assert_guard_outlives_body(<()>::run_inline);
}

#[test]
fn wildcard_reference_is_not_captured() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(_: &mut Vec<u8>, _: Option<&AtomicU32>) -> u8 {
        simulate_load(1).await
    }
    assert_caches_result(Spawned, 1, || async { f(&mut Vec::new(), None).await });
}
