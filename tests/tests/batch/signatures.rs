//! The forms of `keys`, of the other arguments and of the function.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use crate::prelude::*;

#[tokio::test]
#[allow(clippy::ptr_arg, reason = "`&Vec` is one of the supported forms")]
async fn keys_can_be_any_supported_collection() {
    macro_rules! check_keys {
        ($($keys_type:ty = $keys:expr;)*) => {$({
            static LENGTHS: Cache<String, usize> = Cache::new();
            #[stampede_cached(ttl = "60s", cache = LENGTHS, batch(keys = names))]
            async fn get_lengths(names: $keys_type) -> BTreeMap<String, usize> {
                names.iter().map(|name| (name.to_string(), name.len())).collect()
            }
            for _ in 0..2 {
                assert_eq!(get_lengths($keys).await, [("ab".to_owned(), 2)].into());
            }
            assert_eq!((LENGTHS.stats().fresh_hits, LENGTHS.stats().inline), (1, false));
        })*};
    }
    let name = || "ab".to_owned();
    check_keys! {
        &[String] = &[name()];
        Vec<String> = vec![name()];
        &Vec<String> = &vec![name()];
        &[&str] = &["ab"];
        Vec<&str> = vec!["ab"];
        HashSet<String> = [name()].into();
        &HashSet<&str> = &["ab"].into();
        &BTreeSet<String> = &[name()].into();
    }
}

#[derive(Clone)]
struct Repository {
    tenant: u64,
    rows: Cache<u64, u64>,
}

#[async_trait::async_trait]
trait Loader {
    async fn load_all(&self, prefix: &str, names: &[&str]) -> Result<HashMap<String, String>>;
}

#[async_trait::async_trait]
impl Loader for Repository {
    #[stampede_cached(ttl = "60s", key = (self.tenant, prefix, names), batch(keys = names))]
    async fn load_all(&self, prefix: &str, names: &[&str]) -> Result<HashMap<String, String>> {
        let format_value = |name| format!("{}{prefix}{name}", self.tenant);
        Ok(names.iter().map(|name| ((*name).to_owned(), format_value(name))).collect())
    }
}

impl Repository {
    #[stampede_cached(ttl = "60s", cache = self.rows, batch(keys = ids))]
    async fn find_by_reference(&self, mut ids: Vec<u64>) -> HashMap<u64, u64> {
        ids.sort_unstable();
        ids.into_iter().map(|id| (id, self.tenant)).collect()
    }

    #[stampede_cached(ttl = "60s", inline, key = (self.tenant, ids), batch(keys = ids, max_size = 1))]
    async fn find_by_arc(self: Arc<Self>, ids: &[u64]) -> HashMap<u64, u64> {
        ids.iter().map(|id| (*id, self.tenant)).collect()
    }

    #[stampede_cached(ttl = "60s", inline, skip(self), batch(keys = ids, max_size = 1))]
    async fn find_inline(&self, label: String, ids: &[u64]) -> HashMap<u64, String> {
        [(ids[0], label + &self.tenant.to_string())].into()
    }
}

#[tokio::test]
async fn methods_and_async_trait_methods_are_batched() {
    for tenant in [1, 2] {
        let repository = Arc::new(Repository { tenant, rows: Cache::new() });
        let values = repository.load_all("-", &["a"]).await.unwrap();
        assert_eq!(values["a"], format!("{tenant}-a"));
        assert_eq!(repository.find_by_reference(vec![5]).await[&5], tenant);
        assert_eq!(repository.find_inline("x".to_owned(), &[5, 6]).await[&6], "x1");
        assert_eq!(spawn(repository.find_by_arc(&[5, 6])).await.unwrap()[&6], tenant);
    }
}

#[tokio::test]
async fn future_is_send_although_error_is_not() {
    #[stampede_cached(ttl = "60s", batch(keys = names))]
    async fn parse_all(names: &[&str]) -> Result<HashMap<String, u8>, Box<dyn std::error::Error>> {
        names.iter().map(|name| Ok(((*name).to_owned(), name.parse()?))).collect()
    }
    let call = |names| spawn(async move { parse_all(names).await.ok() });
    assert_eq!(call(&["1"]).await.unwrap().unwrap()["1"], 1);
    assert_eq!(call(&["x"]).await.unwrap(), None);
}

#[tokio::test]
async fn generic_function_accepts_argument_that_is_not_send() {
    #[stampede_cached(ttl = "60s", skip(value), batch(keys = ids))]
    async fn repeat_value<K>(value: Rc<u8>, ids: &[K]) -> BTreeMap<K, u8>
    where
        K: Ord + std::hash::Hash + Clone + Send + Sync + 'static,
    {
        ids.iter().map(|id| (id.clone(), *value)).collect()
    }
    assert_eq!(repeat_value(Rc::new(1), &['a']).await[&'a'], 1);
    assert_eq!(repeat_value(Rc::new(2), &['a', 'b']).await, [('a', 1), ('b', 2)].into());
}
