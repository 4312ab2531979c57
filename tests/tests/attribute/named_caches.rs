//! `cache = ..`: where a cache may be stored, how its keys are written, and which callers it rejects.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use stampede_cached::{Cache, stampede_cached};

use crate::harness::*;

#[derive(Clone)]
struct Tenant {
    base: u32,
    size: usize,
    rows: Cache<u32, u32>,
}

impl Tenant {
    fn new(base: u32, size: usize) -> Self {
        Tenant { base, size, rows: Cache::new() }
    }

    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = self.rows, capacity = self.size)]
    async fn row(&self, id: u32) -> u32 {
        simulate_load(self.base + id).await
    }
}

#[test]
fn each_instance_has_its_own_entries_and_capacity() {
    run_scenario(async || {
        let (small, large) = (Tenant::new(100, 10), Tenant::new(200, 1_000));
        for id in 0..50 {
            assert_eq!((small.row(id).await, large.row(id).await), (100 + id, 200 + id));
        }
        assert_eq!((large.clone().row(0).await, get_load_count()), (200, 100));
        assert!(small.rows.stats().entries <= 10);
        assert_eq!(large.rows.stats().entries, 50);
    });
}

#[test]
fn cache_may_be_behind_argument_or_pointer() {
    struct State<T>(T);
    static LAZY: LazyLock<Cache<(), u8>> = LazyLock::new(Cache::new);
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = tenant.rows)]
    async fn get_tenant_row(State(tenant): State<Arc<Tenant>>, id: u32) -> u32 {
        simulate_load(tenant.base + id).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = LAZY)]
    async fn lazy() -> u8 {
        simulate_load(1).await
    }
    let tenant = Arc::new(Tenant::new(10, 0));
    assert_caches_result(Spawned, 11, || get_tenant_row(State(tenant.clone()), 1));
    assert_caches_result(Spawned, 1, lazy);
}

#[test]
fn invalidation_finds_the_key_in_each_borrowed_form() {
    static NAMES: Cache<String, u8> = Cache::new();
    static PAGES: Cache<(String, Option<String>, u8), u8> = Cache::new();
    static WORDS: Cache<Vec<String>, u8> = Cache::new();
    static IDS: Cache<Vec<u32>, u8> = Cache::new();
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = NAMES)]
    async fn name(name: &'static str) -> u8 {
        simulate_load(0).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = PAGES, key = (name, filter, page))]
    async fn page(name: &str, filter: Option<&str>, page: u8) -> u8 {
        simulate_load(0).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = WORDS)]
    async fn words(words: &[&str]) -> u8 {
        simulate_load(0).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = IDS)]
    async fn ids(ids: &[&u32]) -> u8 {
        simulate_load(0).await
    }
    let invalidations: [fn() -> _; 8] = [
        || NAMES.invalidate("a"),
        || NAMES.invalidate(&"a"),
        || NAMES.invalidate(&"a".to_owned()),
        || PAGES.invalidate(&("a", Some("b"), 1)),
        || PAGES.invalidate(&("a".to_owned(), Some("b".to_owned()), 1)),
        || WORDS.invalidate(&["a".to_owned(), "b".to_owned()][..]),
        || IDS.invalidate(&[1, 2][..]),
        || IDS.invalidate(&vec![1, 2]),
    ];
    run_scenario(async || {
        let call_all = async || {
            tokio::join!(name("a"), page("a", Some("b"), 1), words(&["a", "b"]), ids(&[&1, &2]))
        };
        call_all().await;
        for (count, invalidate) in (5..).zip(invalidations) {
            invalidate();
            call_all().await;
            assert_eq!(get_load_count(), count);
        }
    });
}

#[test]
fn one_cache_serves_every_type_of_a_skipped_argument() {
    static TEXTS: Cache<u8, String> = Cache::new();
    static FETCHED: Cache<(), u8> = Cache::new();
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = TEXTS, skip(db))]
    async fn text(db: impl Display, id: u8) -> String {
        simulate_load(format!("{db}{id}")).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = FETCHED, skip(fetch))]
    async fn fetched<F: Fn() -> Fut, Fut: Future<Output = u8>>(fetch: F) -> u8 {
        fetch().await
    }
    assert_load_count(1, ["a1", "a1"].map(String::from), async || {
        [text('a', 1).await, text(2, 1).await]
    });
    assert_load_count(1, [1, 1], async || {
        [fetched(|| simulate_load(1)).await, fetched(|| simulate_load(2)).await]
    });
}

#[test]
#[should_panic = "names a cache that already serves"]
fn second_function_panics() {
    static SHARED: Cache<(), u8> = Cache::new();
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = SHARED)]
    async fn first() -> u8 {
        1
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = SHARED)]
    async fn second() -> u8 {
        2
    }
    run_scenario(async || assert_eq!([first().await, second().await], [1, 2]));
}

trait SizeQuery: Sized {
    fn cache() -> &'static Cache<(), usize> {
        static SHARED: Cache<(), usize> = Cache::new();
        &SHARED
    }

    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = Self::cache())]
    async fn size() -> usize {
        size_of::<Self>()
    }

    #[stampede_cached(ttl = "60s", swr = get_swr(), cache = Self::cache(), skip(_db))]
    async fn size_in(_db: impl Display) -> usize {
        size_of::<Self>()
    }
}

impl SizeQuery for u8 {}
impl SizeQuery for u32 {}

#[test]
#[should_panic = "names a cache that already serves"]
fn second_implementor_panics() {
    run_scenario(async || assert_eq!([u8::size().await, u32::size().await], [1, 4]));
}

#[test]
#[should_panic = "names a cache that already serves"]
fn second_implementor_of_generic_method_panics() {
    run_scenario(async || assert_eq!([u8::size_in(0).await, u32::size_in(0).await], [1, 4]));
}

#[test]
#[should_panic = "names a cache that already serves"]
fn second_impl_instantiation_panics_without_self() {
    static SHARED: Cache<(), usize> = Cache::new();
    struct Table<T>(PhantomData<T>);
    impl<T> Table<T> {
        #[stampede_cached(ttl = "60s", swr = get_swr(), cache = SHARED, skip(_db))]
        async fn width(_db: impl Display) -> usize {
            size_of::<T>()
        }
    }
    run_scenario(async || {
        assert_eq!([Table::<u8>::width(0).await, Table::<u32>::width(0).await], [1, 4])
    });
}

/// Declares a type named `Row`, whose `type_name` is the same for each use in one function.
macro_rules! call_with_local_row {
    ($size:literal, |$row:ident| $call:expr) => {{
        #[expect(dead_code)]
        struct Row([u8; $size]);
        type $row = Row;
        $call.await
    }};
}

static ROW_SIZES: Cache<(), usize> = Cache::new();

struct Repository<T>(PhantomData<T>);

impl<T> Repository<T> {
    #[stampede_cached(ttl = "60s", cache = ROW_SIZES, skip(self, _db))]
    async fn get_size(&self, _db: impl Display) -> usize {
        simulate_load(size_of::<T>()).await
    }

    #[stampede_cached(ttl = "60s", cache = ROW_SIZES, skip(_db))]
    async fn get_size_without_self(_db: impl Display) -> usize {
        simulate_load(size_of::<T>()).await
    }

    #[stampede_cached(ttl = "60s", cache = ROW_SIZES, skip(_db))]
    async fn get_size_with_self_bound(_db: impl Display) -> usize
    where
        Self: Sized,
    {
        simulate_load(size_of::<T>()).await
    }
}

trait Store<T> {
    #[stampede_cached(ttl = "60s", cache = ROW_SIZES, skip(self, _db))]
    async fn get_row_size(&self, _db: impl Display) -> usize {
        simulate_load(size_of::<T>()).await
    }
}

impl<T> Store<T> for () {}

#[test]
#[should_panic = "names a cache that already serves"]
fn second_self_type_with_same_name_panics() {
    run_scenario(async || {
        call_with_local_row!(1, |R| Repository::<R>(PhantomData).get_size(0));
        call_with_local_row!(2, |R| Repository::<R>(PhantomData).get_size('a'));
    });
}

#[test]
#[should_panic = "names a cache that already serves"]
fn second_impl_argument_with_same_name_panics() {
    run_scenario(async || {
        call_with_local_row!(1, |R| Repository::<R>::get_size_without_self(0));
        call_with_local_row!(2, |R| Repository::<R>::get_size_without_self('a'));
    });
}

#[test]
#[should_panic = "names a cache that already serves"]
fn second_trait_argument_with_same_name_panics() {
    run_scenario(async || {
        call_with_local_row!(1, |R| Store::<R>::get_row_size(&(), 0));
        call_with_local_row!(2, |R| Store::<R>::get_row_size(&(), 'a'));
    });
}

#[test]
fn skipped_argument_types_share_cache_in_generic_impl() {
    let repository = Repository::<u32>(PhantomData);
    assert_load_count(1, [4, 4], async || {
        [repository.get_size(0).await, repository.get_size('a').await]
    });
    assert_load_count(1, [4, 4], async || {
        [
            Repository::<u32>::get_size_with_self_bound(0).await,
            Repository::<u32>::get_size_with_self_bound('a').await,
        ]
    });
}

#[test]
fn skipped_argument_types_share_cache_in_trait_impls() {
    trait Table {
        async fn get_size(db: impl Display) -> usize;

        #[stampede_cached(ttl = "60s", cache = ROW_SIZES, skip(self, _db))]
        async fn get_default_size(&self, _db: impl Display) -> usize {
            simulate_load(2).await
        }
    }
    impl Table for Repository<u8> {
        #[stampede_cached(ttl = "60s", cache = ROW_SIZES, skip(_db))]
        async fn get_size(_db: impl Display) -> usize {
            simulate_load(1).await
        }
    }
    assert_load_count(1, [1, 1], async || {
        [
            <Repository<u8> as Table>::get_size(0).await,
            <Repository<u8> as Table>::get_size('a').await,
        ]
    });
    let table = Repository::<u8>(PhantomData);
    assert_load_count(1, [2, 2], async || {
        [table.get_default_size(0).await, table.get_default_size('a').await]
    });
}
