use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(id: u64) -> std::rc::Rc<u64> { //~ error E0277
    id.into()
}

fn main() {}

//~ contains `Rc<u64>` cannot be cached
//~ contains a cached value must be `Clone + Send + Sync`; derive `Clone` for it, or wrap it in an `Arc`
