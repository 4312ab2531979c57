use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids))]
async fn f(ids: [u64; 2]) -> HashMap<u64, u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}
