use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids), key = ids.len())]
async fn f(ids: &[u64]) -> HashMap<u64, u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}
