use stampede_cached::{Cache, stampede_cached};

struct User;

static USERS: Cache<u64, User> = Cache::new();

#[stampede_cached(ttl = "60s", negative = "5s", cache = USERS)]
async fn f(_id: u64) -> std::io::Result<Option<User>> { //~ error E0277
    Ok(Some(User))
}

fn main() {}

//~ contains `User` cannot be cached
//~ contains a cached value must be `Clone + Send + Sync`; derive `Clone` for it, or wrap it in an `Arc`
