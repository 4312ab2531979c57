use stampede_cached::stampede_cached;

struct Service(u64);

impl Service {
    #[stampede_cached(ttl = "60s", inline = false, skip(self))]
    async fn get(&self) -> u64 { //~ error E0277
        self.0
    }
}

fn main() {}

//~ contains `inline = false`
//~ contains `&Service` cannot be sent to a task
//~ contains `self: Arc<Self>`
