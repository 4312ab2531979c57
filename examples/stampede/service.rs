//! The application under test. Each scenario adds its own cached methods.

use std::sync::Arc;
use std::time::Duration;

use stampede_cached::{Cache, stampede_cached};

use crate::origin::{Database, Row, Unavailable};

/// Each run creates its own `Service`, so that it starts with an empty cache.
#[derive(Clone, Debug)]
pub(crate) struct Service {
    pub(crate) db: Arc<Database>,
    pub(crate) cache: Cache<u64, Row>,
    pub(crate) ttl: Duration,
}

impl Service {
    pub(crate) fn new(db: Database, ttl: Duration) -> Self {
        Self { db: Arc::new(db), cache: Cache::new(), ttl }
    }

    /// The attribute with only `ttl`, which enables singleflight and XFetch.
    #[stampede_cached(ttl = self.ttl, cache = self.cache)]
    pub(crate) async fn get_with_ttl_only(self, id: u64) -> Result<Row, Unavailable> {
        self.db.query(id).await
    }
}
