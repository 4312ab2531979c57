use stampede_cached::stampede_cached;

async fn previous(n: u64) -> u64 {
    f(n - 1).await
}

#[stampede_cached(ttl = "60s")]
async fn f(n: u64) -> u64 { //~ error
    if n == 0 { 0 } else { Box::pin(previous(n)).await }
}

fn main() {}

//~ contains If the body is not `Send`, add the option `inline`.
