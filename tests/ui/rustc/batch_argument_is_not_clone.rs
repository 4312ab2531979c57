use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids), skip(log))]
async fn f(log: &mut String, ids: &[u64]) -> HashMap<u64, u64> { //~ error E0277
    unimplemented!("{:?}", (log, ids,))
}

fn main() {}

//~ contains pass a shared reference
