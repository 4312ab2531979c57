use stampede_cached::stampede_cached;

struct Service(u64);

impl Service {
    #[stampede_cached(ttl = "60s")]
    async fn get(&self, id: u64) -> u64 { //~ error E0277
        self.0 + id
    }
}

fn main() {}

//~ contains specify whether instances of `Service` share their cached values
//~ contains for one cache in each instance, add a `Cache` field and write `cache = self.field`
