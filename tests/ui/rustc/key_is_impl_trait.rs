use stampede_cached::stampede_cached;

#[stampede_cached(ttl = "60s")]
async fn f(name: impl AsRef<str>) -> usize { //~ error E0277
    name.as_ref().len()
}

fn main() {}

//~ contains `impl AsRef<str>` cannot be part of a cache key
//~ contains if the result does not depend on this argument, exclude it with `skip(..)`
