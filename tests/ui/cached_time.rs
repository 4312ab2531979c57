use stampede_cached::stampede_cached;

#[stampede_cached(time = 60)]
async fn f(id: u64) -> u64 {
    id
}

fn main() {}
