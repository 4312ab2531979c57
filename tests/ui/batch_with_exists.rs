use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids), exists = ids.len() > 1)]
async fn f(ids: &[u64]) -> HashMap<u64, u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}
