use stampede_cached::stampede_cached;

#[derive(Clone)]
struct View<'a>(&'a str);

impl View<'_> {
    #[stampede_cached(ttl = "60s", key = self.0)]
    async fn get(&self) -> usize { //~ error
        self.0.len()
    }
}

fn main() {}
