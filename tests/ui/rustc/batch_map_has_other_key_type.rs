use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids))] //~ error E0277
async fn f(ids: &[u64]) -> HashMap<u32, u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}

//~ contains result is keyed by `u32`
