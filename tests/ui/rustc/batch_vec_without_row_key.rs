use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids))]
async fn f(ids: &[u64]) -> Vec<u64> { //~ error E0277
    unimplemented!("{:?}", (ids,))
}

fn main() {}

//~ contains add `row_key = |row| row.id`
