use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", inline, batch(keys = ids, window = "1ms", max_size = 5))]
async fn f(ids: &[u64]) -> HashMap<u64, u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}
