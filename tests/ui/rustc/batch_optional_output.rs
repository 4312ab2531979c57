use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids))]
async fn f(ids: &[u64]) -> Option<HashMap<u64, u64>> { //~ error E0277
    unimplemented!("{:?}", (ids,))
}

fn main() {}

//~ contains remove the `Option`
