use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", batch(keys = ids, row_key = |row| *row, group_by = |row| *row))]
async fn f(ids: &[u64]) -> Vec<u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}
