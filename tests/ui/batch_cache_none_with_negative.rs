use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids), cache_none, negative = "5s")]
async fn f(ids: &[u64]) -> HashMap<u64, u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}
