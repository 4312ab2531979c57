//! Generic functions compile, and no instantiation gets another's value.

use std::fmt::Display;
use std::hash::Hash;
use std::marker::PhantomData;
use std::str::FromStr;

use stampede_cached::stampede_cached;

use crate::harness::*;

#[test]
fn each_type_argument_has_its_own_cache() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn size<T>(id: usize) -> usize {
        simulate_load(size_of::<T>() + id).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn constant<const N: usize>() -> usize {
        simulate_load(N).await
    }
    assert_load_count(2, [2, 5], async || [size::<u8>(1).await, size::<u32>(1).await]);
    assert_load_count(2, [1, 2], async || [constant::<1>().await, constant::<2>().await]);
}

#[test]
fn each_type_of_an_impl_trait_argument_has_its_own_cache() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(source))]
    async fn f(source: impl Display) -> String {
        simulate_load(source.to_string()).await
    }
    assert_load_count(2, ["1", "a"].map(String::from), async || [f(1).await, f("a").await]);
}

#[test]
fn each_instantiation_of_an_impl_has_its_own_cache() {
    #[derive(Clone)]
    struct Table<T>(PhantomData<T>);
    impl<T: Clone + Send + Sync + 'static> Table<T> {
        #[stampede_cached(ttl = "60s", swr = get_swr(), skip(self))]
        async fn width(&self) -> usize {
            simulate_load(size_of::<T>()).await
        }
    }
    assert_caches_result(Spawned, 1, || Table::<u8>(PhantomData).width());
    assert_load_count(2, [1, 4], async || {
        [Table::<u8>(PhantomData).width().await, Table::<u32>(PhantomData).width().await]
    });
}

#[test]
fn keys_values_and_errors_may_be_generic() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn parse<K, T>(text: &K) -> Result<T, T::Err>
    where
        K: AsRef<str> + Hash + Eq + Clone + Send + Sync + 'static,
        T: FromStr<Err: Send> + Clone + Send + Sync + 'static,
    {
        simulate_load(text.as_ref().parse()).await
    }
    assert_caches_result(Spawned, Ok(7_u8), || parse(&"7"));
    assert_load_count(2, (Ok(7_u8), Ok('7')), async || (parse(&"7").await, parse(&"7").await));
}

#[test]
fn non_static_type_parameter_makes_function_inline() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), key = name.as_ref())]
    async fn opaque(name: impl AsRef<str>) -> usize {
        simulate_load(name.as_ref().len()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(names))]
    async fn yields_static(names: impl Iterator<Item = &'static str> + Send) -> usize {
        simulate_load(names.count()).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(fetch))]
    async fn named<F: AsyncFn() -> Result<u8, E>, E: Clone + Send>(fetch: F) -> Result<u8, E> {
        fetch().await
    }
    let name = String::from("ab");
    assert_caches_result(Inline, 2, || opaque(&name));
    assert_caches_result(Inline, 2, || yields_static(name.chars().map(|_| "x")));
    assert_caches_local_result(Inline, Ok::<_, &String>(1), || {
        named(async || Ok(simulate_load(1).await))
    });
}

#[test]
fn static_impl_trait_argument_is_spawned() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(id: impl Display + Hash + Eq + Clone + Send + Sync + 'static) -> String {
        simulate_load(id.to_string()).await
    }
    assert_caches_result(Spawned, "1".to_owned(), || f(1));
}

#[test]
fn associated_error_need_not_be_static() {
    trait Store {
        type Error: Send;

        async fn read(&self) -> Result<u8, Self::Error>;

        #[stampede_cached(ttl = "60s", swr = get_swr(), skip(self))]
        async fn cached(&self) -> Result<u8, Self::Error> {
            self.read().await
        }
    }
    impl<'a> Store for &'a str {
        type Error = &'a str;

        async fn read(&self) -> Result<u8, &'a str> {
            simulate_load(self.parse().map_err(|_| *self)).await
        }
    }
    let text = String::from("1");
    assert_caches_local_result(Inline, Ok(1), || async { text.as_str().cached().await });
}

#[test]
fn inline_accepts_non_static_receiver() {
    #[derive(Clone)]
    struct View<'a>(&'a str);
    impl View<'_> {
        #[stampede_cached(ttl = "60s", swr = get_swr(), key = self.0, inline)]
        async fn length(&self) -> usize {
            simulate_load(self.0.len()).await
        }
    }
    let text = String::from("ab");
    assert_caches_result(Inline, 2, || async { View(&text).length().await });
}

#[test]
fn bound_that_names_lifetime_makes_function_inline() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f<'a, T: From<&'a str> + Clone + Send + Sync + 'static>(text: &'a str) -> T {
        simulate_load(T::from(text)).await
    }
    assert_caches_result(Inline, "a".to_owned(), || f("a"));
}
