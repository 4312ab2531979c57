use stampede_cached::stampede_cached;

type Parsed = Result<u64, std::num::ParseIntError>;

#[stampede_cached(ttl = "60s")]
async fn f(text: &str) -> Option<Parsed> { //~ error E0277
    text.lines().next().map(str::parse)
}

fn main() {}

//~ contains would have its errors cached as values
//~ contains return `Result<Option<T>, E>`; `.transpose()` converts between the two
