//! No call gets the value of another key.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use stampede_cached::stampede_cached;

use crate::harness::*;

#[test]
fn parts_with_equal_concatenation_are_different_keys() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn texts(a: &str, b: &str) -> usize {
        simulate_load(a.len()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn numbers(a: u8, b: u8) -> u8 {
        simulate_load(a).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn lists(parts: &[&str]) -> usize {
        simulate_load(parts.len()).await
    }
    assert_load_count(2, [3, 1], async || [texts("x:y", "z").await, texts("x", "y:z").await]);
    assert_load_count(2, [4, 45], async || [numbers(4, 56).await, numbers(45, 6).await]);
    assert_load_count(3, [1, 2, 3], async || {
        [lists(&["ab"]).await, lists(&["a", "b"]).await, lists(&["a", "b", ""]).await]
    });
}

#[test]
fn none_is_not_the_empty_string() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(name: Option<&str>) -> bool {
        simulate_load(name.is_some()).await
    }
    assert_load_count(2, [false, true], async || [f(None).await, f(Some("")).await]);
}

#[test]
fn colliding_keys_are_compared_for_equality() {
    #[derive(Clone, PartialEq, Eq)]
    struct Colliding(u32);
    impl Hash for Colliding {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(key: &Colliding) -> u32 {
        simulate_load(key.0).await
    }
    assert_load_count(3, (1, 2, 3), async || {
        tokio::join!(f(&Colliding(1)), f(&Colliding(2)), f(&Colliding(3)))
    });
}

#[test]
fn each_of_thirteen_arguments_is_in_key() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    #[allow(clippy::too_many_arguments)]
    async fn sum(
        a: u8,
        b: u8,
        c: u8,
        d: u8,
        e: u8,
        f: u8,
        g: u8,
        h: u8,
        i: u8,
        j: u8,
        k: u8,
        l: u8,
        m: &u8,
    ) -> u8 {
        simulate_load(a + b + c + d + e + f + g + h + i + j + k + l + m).await
    }
    assert_load_count(13, 13, async || {
        let mut total = 0;
        for set_index in 0..13 {
            let [a, b, c, d, e, f, g, h, i, j, k, l, m] =
                std::array::from_fn(|index| u8::from(index == set_index));
            total += sum(a, b, c, d, e, f, g, h, i, j, k, l, &m).await;
        }
        total
    });
}

#[test]
fn unused_argument_is_in_key() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(_version: u8) -> u32 {
        simulate_load(get_load_count()).await
    }
    assert_load_count(2, [0, 1], async || [f(1).await, f(2).await]);
}

#[test]
fn skipped_argument_is_not_in_key() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(first))]
    async fn f(first: u8, r#type: u8) -> u8 {
        simulate_load(first + r#type).await
    }
    assert_load_count(2, [11, 11, 22], async || [f(10, 1).await, f(20, 1).await, f(20, 2).await]);
}

#[test]
fn key_expression_defines_whole_key_and_may_borrow() {
    #[derive(Clone)]
    struct User {
        team: String,
        score: f64,
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), key = (&user.team, page.to_lowercase(), ratio.to_bits()))]
    async fn f(user: &User, page: &str, ratio: f64) -> f64 {
        simulate_load(user.score * ratio).await
    }
    let user = |team: &str, score| User { team: team.to_owned(), score };
    assert_caches_result(Spawned, 2.0, || async { f(&user("a", 1.0), "p", 2.0).await });
    assert_load_count(3, [1.0, 1.0, 3.0, 8.0], async || {
        [
            f(&user("a", 1.0), "p", 1.0).await,
            f(&user("a", 2.0), "P", 1.0).await,
            f(&user("b", 3.0), "p", 1.0).await,
            f(&user("a", 4.0), "p", 2.0).await,
        ]
    });
}

#[test]
fn function_with_no_arguments_has_one_entry() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f() -> u8 {
        simulate_load(1).await
    }
    assert_caches_result(Spawned, 1, f);
}

#[test]
#[allow(clippy::ptr_arg)]
fn references_inside_arrays_and_behind_references_are_keys() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(
        a: &[&str; 1],
        b: [&str; 1],
        c: &Cow<'_, str>,
        d: &&str,
        e: &Option<&str>,
        g: &Vec<&str>,
    ) -> String {
        simulate_load([a[0], b[0], c, d, e.unwrap(), g[0]].concat()).await
    }
    assert_load_count(6, "100000 010000 001000 000100 000010 000001 ".to_owned(), async || {
        let mut all = String::new();
        for set_index in 0..6 {
            let texts: [_; 6] =
                std::array::from_fn(|index| u8::from(index == set_index).to_string());
            let [a, b, c, d, e, g] = texts.each_ref().map(String::as_str);
            all += &(f(&[a], [b], &c.into(), &d, &Some(e), &vec![g]).await + " ");
        }
        all
    });
}
