use stampede_cached::stampede_cached;

#[derive(Clone, Debug)]
struct Service(u64);

impl Service {
    #[stampede_cached(ttl = "60s", inline = false, key = format!("{self:?}"))]
    async fn get(&self) -> u64 {
        self.0
    }
}

fn main() {}
