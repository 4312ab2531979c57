use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids, max_size = limit))]
async fn f(ids: &[u64], limit: usize) -> HashMap<u64, u64> {
    unimplemented!("{:?}", (ids, limit,))
}

fn main() {}
