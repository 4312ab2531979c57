mod concurrency;
mod conditions;
mod failures;
mod nesting;
mod refreshes;
mod results;
mod shared_cache;

use super::{Db, INLINE, create_db};
