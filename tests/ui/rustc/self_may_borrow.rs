use stampede_cached::stampede_cached;

#[derive(Clone)]
struct Service<S>(S);

impl<S: Clone + Send + Sync> Service<S> {
    #[stampede_cached(ttl = "60s", skip(self))]
    async fn get(&self, id: u64) -> u64 { //~ error E0310
        id
    }
}

fn main() {}
