use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(id: u64) -> u64 { //~ error
    let local = std::rc::Rc::new(id);
    std::future::ready(()).await;
    *local
}

fn main() {}

//~ contains If the body is not `Send`, add the option `inline`.
