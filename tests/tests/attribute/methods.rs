//! Each kind of receiver, in `impl` blocks and in traits.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use stampede_cached::stampede_cached;

use crate::harness::*;

#[derive(Clone, Debug, Hash, PartialEq, Eq)]
struct Tenant(u8);

impl Tenant {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn by_reference(&self, id: u8) -> u8 {
        simulate_load(self.0 + id).await
    }

    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn by_value(self) -> u8 {
        simulate_load(self).await.0
    }

    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn by_mutable_value(mut self) -> u8 {
        self.0 += 1;
        simulate_load(self.0).await
    }

    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn by_arc(self: Arc<Self>) -> u8 {
        simulate_load(self.0).await
    }

    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(self))]
    async fn by_mutable_reference(&mut self) -> u8 {
        self.0 += 1;
        simulate_load(self.0).await
    }

    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn new(id: u8) -> Self {
        simulate_load(Self(id)).await
    }
}

#[test]
fn capturable_receiver_is_spawned() {
    assert_caches_result(Spawned, 3, || Tenant(1).by_reference(2));
    assert_caches_result(Spawned, 1, || Tenant(1).by_value());
    assert_caches_result(Spawned, 2, || Tenant(1).by_mutable_value());
    assert_caches_result(Spawned, 1, || Arc::new(Tenant(1)).by_arc());
}

#[test]
fn uncapturable_receiver_is_inline() {
    struct Service(u8);
    impl Service {
        #[stampede_cached(ttl = "60s", swr = get_swr(), skip(self))]
        async fn get(&self) -> u8 {
            simulate_load(self.0).await
        }
    }
    assert_caches_result(Inline, 1, || Service(1).get());
    assert_caches_result(Inline, 2, || async { Tenant(1).by_mutable_reference().await });
}

#[test]
fn associated_function_may_return_self() {
    assert_caches_result(Spawned, Tenant(1), || Tenant::new(1));
}

#[test]
fn self_is_part_of_the_key() {
    assert_load_count(2, [11, 21], async || {
        [Tenant(10).by_reference(1).await, Tenant(20).by_reference(1).await]
    });
}

#[test]
fn methods_with_same_name_have_separate_caches() {
    struct Users;
    struct Orders;
    impl Users {
        #[stampede_cached(ttl = "60s", swr = get_swr())]
        async fn get(id: u8) -> u8 {
            simulate_load(id).await
        }
    }
    impl Orders {
        #[stampede_cached(ttl = "60s", swr = get_swr())]
        async fn get(id: u8) -> u8 {
            simulate_load(id + 1).await
        }
    }
    assert_load_count(2, [1, 2], async || [Users::get(1).await, Orders::get(1).await]);
}

#[test]
fn self_resolves_as_value_module_and_nested_receiver() {
    #[derive(Clone, Debug, Hash, PartialEq, Eq)]
    struct Tenant(u8);
    impl Tenant {
        #[stampede_cached(ttl = "60s", swr = get_swr())]
        async fn mixed(&self) -> String {
            use std::fmt::{self, Write};
            let mut text = String::new();
            let written: fmt::Result = write!(text, "{} self", (|| self.0)() * self::Tenant(2).0);
            simulate_load(written.map(|()| text).unwrap()).await
        }

        #[stampede_cached(ttl = "60s", swr = get_swr())]
        async fn formatted(&self) -> String {
            simulate_load(format!("{self:?}")).await
        }

        #[stampede_cached(ttl = "60s", swr = get_swr())]
        async fn nested(&self) -> String {
            struct Inner(u8);
            impl fmt::Display for Inner {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    self.0.fmt(f)
                }
            }
            simulate_load(Inner(self.0 + 1).to_string()).await
        }
    }
    assert_caches_result(Spawned, "2 self".to_owned(), || Tenant(1).mixed());
    assert_caches_result(Inline, "Tenant(1)".to_owned(), || Tenant(1).formatted());
    assert_caches_result(Inline, "2".to_owned(), || Tenant(1).nested());
}

trait Source {
    const BASE: u8;

    async fn required(&self, id: u8) -> u8;

    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(self))]
    async fn provided(&self, id: u8) -> u8 {
        simulate_load(Self::BASE + id).await
    }
}

impl Source for Tenant {
    const BASE: u8 = 10;

    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn required(&self, id: u8) -> u8 {
        simulate_load(self.0 + id).await
    }
}

impl Source for () {
    const BASE: u8 = 20;

    async fn required(&self, id: u8) -> u8 {
        id
    }
}

#[test]
fn trait_method_is_cached() {
    assert_caches_result(Spawned, 3, || Tenant(1).required(2));
    assert_caches_result(Inline, 12, || Tenant(1).provided(2));
}

#[test]
fn default_method_has_cache_for_each_implementor() {
    assert_load_count(2, [11, 21], async || [Tenant(0).provided(1).await, ().provided(1).await]);
}

struct State<T>(T);

#[async_trait]
trait Boxed: Sync {
    fn base(&self) -> u8;

    async fn find(
        &self,
        name: &str,
        state: State<f64>,
        unused: f32,
        id: u8,
    ) -> anyhow::Result<usize>;

    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(self))]
    async fn fallback(&self, id: u8) -> u8 {
        simulate_load(self.base() + id).await
    }
}

#[async_trait]
impl Boxed for Tenant {
    fn base(&self) -> u8 {
        self.0
    }

    #[stampede_cached(ttl = "60s", swr = get_swr(), skip(db))]
    async fn find(
        &self,
        name: &str,
        State(db): State<f64>,
        _: f32,
        mut id: u8,
    ) -> anyhow::Result<usize> {
        id += self.0 + name.parse::<u8>()?;
        Ok(simulate_load(usize::from(id) + db as usize).await)
    }
}

#[test]
fn async_trait_method_is_cached() {
    let object: &dyn Boxed = &Tenant(1);
    assert_caches_result(Spawned, 10, || async {
        object.find("2", State(3.0), 0.0, 4).await.unwrap()
    });
    assert_caches_result(Inline, 3, || object.fallback(2));
}

#[test]
fn non_send_async_trait_method_is_inline() {
    #[async_trait(?Send)]
    trait Local {
        async fn get(&self) -> u8;
    }
    #[async_trait(?Send)]
    impl Local for Tenant {
        #[stampede_cached(ttl = "60s", swr = get_swr())]
        async fn get(&self) -> u8 {
            *simulate_load(std::rc::Rc::new(self.0)).await
        }
    }
    assert_caches_local_result(Inline, 1, || Tenant(1).get());
}
