use std::collections::HashMap;

use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids, row_key = |row: &u64| *row))] //~ error E0277
async fn f(ids: &[u64]) -> HashMap<u64, u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}

//~ contains require a `Vec` of rows
