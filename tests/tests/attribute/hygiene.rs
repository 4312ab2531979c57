//! The expansion and the user's code cannot affect each other's names, including in macro-generated code.

use stampede_cached::stampede_cached;

use crate::harness::*;

#[test]
fn arguments_may_have_names_of_generated_variables() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), exists = call > 0)]
    async fn f(call: u8, key: u8, mode: u8, adapter: u8, captures: u8, __miss: u8) -> Option<u8> {
        let __captures = 'body: {
            if call == 0 {
                break 'body 0;
            }
            call + key + mode
        };
        simulate_load(Some(__captures + adapter + captures + __miss)).await
    }
    assert_caches_result(Spawned, Some(21), || f(1, 2, 3, 4, 5, 6));
}

#[allow(dead_code, non_camel_case_types, non_upper_case_globals, unused_macros)]
mod shadowed {
    #![no_implicit_prelude]

    use crate::harness::{get_swr, simulate_load};

    mod core {}
    mod std {}
    mod stampede_cached {}
    struct Box;
    struct Option;
    struct Some;
    struct None;
    struct str;
    struct bool;
    struct usize;
    const call: () = ();
    const error: () = ();
    macro_rules! matches {
        () => {};
    }

    #[derive(Debug, PartialEq)]
    pub(super) enum Error {
        Missing,
        Rejected,
    }

    #[::stampede_cached::stampede_cached(
        ttl = "60s", swr = get_swr(), jitter = 0.01, negative = "1s", not_found = Error::Missing, exists = *id > 0,
        timeout = "1s", map_error = |_| Error::Rejected, tags = ["t"], name = "n", capacity = 9, weight = |_| 1,
        key = *id, cache_if = |_| true, value_tags = |_| ["v"],
    )]
    pub(super) async fn f(id: &u8) -> ::std::result::Result<u8, Error> {
        ::std::result::Result::Ok(simulate_load(*id).await)
    }
}

#[test]
fn expansion_needs_no_prelude_and_ignores_shadowed_names() {
    assert_caches_result(Spawned, Ok(1), || shadowed::f(&1));
}

#[test]
fn cached_function_may_be_declared_inside_another() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn outer(id: u8) -> u8 {
        #[stampede_cached(ttl = "60s", swr = get_swr())]
        async fn inner(id: u8) -> u8 {
            simulate_load(id + 1).await
        }
        simulate_load(inner(id / 2).await + id).await
    }
    assert_load_count(3, [4, 5], async || [outer(2).await, outer(3).await]);
}

#[test]
fn every_part_of_a_function_may_be_a_fragment() {
    macro_rules! cached {
        ($ttl:literal, $(#[$meta:meta])* $vis:vis $name:ident($skipped:ident: $db:ty, $pattern:pat, $ty:ty) -> $output:ty $body:block) => {
            #[stampede_cached(ttl = $ttl, swr = get_swr(), skip($skipped))]
            $(#[$meta])*
            $vis async fn $name($skipped: $db, $pattern: $ty) -> $output $body
        };
    }
    cached!("60s", #[inline] f(db: &f64, (a, b), (u8, u8)) -> Option<u8> { simulate_load(Some(a + b + *db as u8)).await });
    assert_caches_result(Spawned, Some(6), || f(&1.0, (2, 3)));
    assert_load_count(2, [Some(3), Some(4)], async || {
        [f(&0.0, (1, 2)).await, f(&0.0, (1, 3)).await]
    });
}

#[test]
fn whole_function_or_its_receiver_may_be_fragment() {
    macro_rules! item {
        ($item:item) => {
            #[stampede_cached(ttl = "60s", swr = get_swr())]
            $item
        };
    }
    macro_rules! method {
        ($this:ident => $body:expr) => {
            #[stampede_cached(ttl = "60s", swr = get_swr())]
            async fn get(&$this) -> u8 {
                $body
            }
        };
    }
    #[derive(Clone, Hash, PartialEq, Eq)]
    struct Row(u8);
    impl Row {
        method!(self => simulate_load(self.0).await);
    }
    item!(
        async fn f(name: &str) -> usize {
            simulate_load(name.len()).await
        }
    );
    assert_caches_result(Spawned, 2, || f("ab"));
    assert_caches_result(Spawned, 1, || Row(1).get());
}

#[test]
fn expression_fragment_keeps_its_precedence() {
    macro_rules! doubled {
        ($id:ident, $sum:expr) => {
            #[stampede_cached(ttl = "60s", swr = get_swr(), key = $sum * 0)]
            #[allow(clippy::erasing_op)]
            async fn f($id: u8) -> u8 {
                simulate_load(()).await;
                $sum * 2
            }
        };
    }
    doubled!(id, id + 1);
    assert_load_count(1, [6, 6], async || [f(2).await, f(3).await]);
}

#[test]
fn macro_generated_functions_have_separate_caches() {
    macro_rules! constants {
        ($($name:ident = $value:expr),*) => {$(
            #[stampede_cached(ttl = "60s", swr = get_swr())]
            async fn $name() -> u8 {
                simulate_load($value).await
            }
        )*};
    }
    constants!(one = 1, two = 2);
    assert_load_count(2, [1, 2], async || [one().await, two().await]);
}
