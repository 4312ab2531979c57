use stampede_cached::stampede_cached;

#[derive(Clone, Hash, PartialEq, Eq)]
struct Filter<'a>(&'a str);

#[stampede_cached(ttl = "60s")]
async fn f(filter: Filter<'_>) -> usize {
    filter.0.len()
}

fn main() {}
