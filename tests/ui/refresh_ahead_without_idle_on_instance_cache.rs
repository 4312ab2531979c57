use stampede_cached::{Cache, stampede_cached};

#[derive(Clone)]
struct Tenant {
    rates: Cache<u64, u64>,
}

impl Tenant {
    #[stampede_cached(ttl = "60s", refresh_ahead, cache = self.rates)]
    async fn rate(&self, id: u64) -> u64 {
        id
    }
}

fn main() {}
