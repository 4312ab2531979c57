//! The static that the attribute declares inside each cached function, and the lookup entry points.

use std::any::TypeId;
use std::sync::OnceLock;

use crate::api::{Cache, Origin};
use crate::engine::Lookup;
use crate::registry::{CacheCell, CacheOptions, FunctionId, get_function_path};
use crate::store::EntryVTable;
use crate::support::once_list::OnceList;
use crate::types::{CachedResult, Key, KeyRef, Value};

/// One cached function, with an implicit cache for each of its instantiations.
///
/// A static cannot name the function's generic parameters, so the caches are found by `TypeId`.
pub struct CachedFunction {
    get_marker_name: fn() -> &'static str,
    /// The first instantiation is stored inline, which saves a pointer load on each hit of a
    /// non-generic function.
    first_id: OnceLock<TypeId>,
    first_cache: CacheCell,
    other_instantiations: OnceList<Instantiation>,
}

struct Instantiation {
    id: TypeId,
    cache: CacheCell,
}

/// Applies the `origin` option.
pub fn set_origin(options: &mut CacheOptions, origin: &Origin) {
    options.limiter = Some(origin.get_limiter());
}

impl CachedFunction {
    /// `get_marker_name` returns the type name of an item declared directly in the function.
    pub const fn new(get_marker_name: fn() -> &'static str) -> Self {
        CachedFunction {
            get_marker_name,
            first_id: OnceLock::new(),
            first_cache: CacheCell::new(),
            other_instantiations: OnceList::new(),
        }
    }

    /// Returns the function's path, which includes the type of a method.
    pub fn get_path(&self) -> String {
        get_function_path(self.get_marker_name)
    }

    /// Looks up `key` in the implicit cache of `instantiation`.
    #[inline(always)]
    pub fn lookup<Q: KeyRef, T: Value>(
        &'static self,
        instantiation: TypeId,
        key: &Q,
        create_options: impl Fn() -> CacheOptions,
    ) -> Lookup<T> {
        match lookup_implicit_cache(self, instantiation, key) {
            Some(result) => Lookup::Hit(result),
            None => {
                let cache = self.get_implicit_cache(instantiation);
                self.lookup_slow_path(cache, instantiation, key, &create_options)
            }
        }
    }

    /// Looks up `key` in the cache that the `cache` option names.
    #[inline(always)]
    pub fn lookup_in<K: Key, T: Value>(
        &'static self,
        cache: &Cache<K, T>,
        instantiation: TypeId,
        key: &impl KeyRef<Key = K>,
        create_options: impl Fn() -> CacheOptions,
    ) -> Lookup<T> {
        match lookup_named_cache(&cache.cell, instantiation, key) {
            Some(result) => Lookup::Hit(result),
            None => self.lookup_slow_path(&cache.cell, instantiation, key, &create_options),
        }
    }

    /// A lookup for a function with `bypass_if`. `cache` is the one that the `cache` option names.
    #[inline(always)]
    pub fn lookup_unless_bypassed<K: Key, T: Value>(
        &'static self,
        is_bypassed: bool,
        cache: Option<&Cache<K, T>>,
        instantiation: TypeId,
        key: &impl KeyRef<Key = K>,
        create_options: impl Fn() -> CacheOptions,
    ) -> Lookup<T> {
        let cell = match (is_bypassed, cache) {
            (false, Some(cache)) => {
                return self.lookup_in(cache, instantiation, key, create_options);
            }
            (false, None) => return self.lookup(instantiation, key, create_options),
            (true, Some(cache)) => &cache.cell,
            (true, None) => self.get_implicit_cache(instantiation),
        };
        let caller = FunctionId { instantiation, get_marker_name: self.get_marker_name };
        let state = cell.get_state();
        let engine = state.bind_function(caller, EntryVTable::of::<K, T>(), &create_options);
        Lookup::Miss(engine.create_private_miss(key))
    }

    #[cold]
    #[inline(never)]
    fn lookup_slow_path<Q: KeyRef, T: Value>(
        &'static self,
        cache: &CacheCell,
        instantiation: TypeId,
        key: &Q,
        create_options: &dyn Fn() -> CacheOptions,
    ) -> Lookup<T> {
        if let Some(engine) = cache.get_bound_engine(instantiation) {
            return engine.lookup_slow_path(key);
        }
        let caller = FunctionId { instantiation, get_marker_name: self.get_marker_name };
        let vtable = EntryVTable::of::<Q::Key, T>();
        cache.get_state().bind_function(caller, vtable, create_options).lookup_slow_path(key)
    }

    fn get_implicit_cache(&self, id: TypeId) -> &CacheCell {
        if *self.first_id.get_or_init(|| id) == id {
            return &self.first_cache;
        }
        let create_instantiation = || Instantiation { id, cache: CacheCell::new() };
        &self.other_instantiations.find_or_push(|other| other.id == id, create_instantiation).cache
    }
}

// The whole fast path is inlined into the next two functions, which are compiled once for all the
// cached functions that have the same key and value types.

#[inline(never)]
fn lookup_implicit_cache<Q: KeyRef, T: Value>(
    function: &CachedFunction,
    id: TypeId,
    key: &Q,
) -> Option<CachedResult<T>> {
    let engine = match function.first_cache.get_fast_path_engine(id) {
        Some(engine) => engine,
        None => function
            .other_instantiations
            .iter()
            .find_map(|other| other.cache.get_fast_path_engine(id))?,
    };
    engine.lookup_fast_path(key)
}

#[inline(never)]
fn lookup_named_cache<Q: KeyRef, T: Value>(
    cache: &CacheCell,
    id: TypeId,
    key: &Q,
) -> Option<CachedResult<T>> {
    cache.get_fast_path_engine(id)?.lookup_fast_path(key)
}
