use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s", negative = "5s", batch(keys = ids, group_by = |row| *row))]
async fn f(ids: &[u64]) -> Vec<u64> {
    unimplemented!("{:?}", (ids,))
}

fn main() {}
