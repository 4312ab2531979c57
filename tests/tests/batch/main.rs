//! Batch functions.
//!
//! `both_modes` is compiled twice. Its functions take a `&Db`, which is `Clone` the first time and not
//! the second, so the same tests cover spawned and inline loads.

mod mock_table;
mod signatures;
mod spawned_only;
mod window;

macro_rules! define_mode {
    ($mode:ident, $inline:literal $(, $clone:ident)?) => {
        #[path = "."]
        mod $mode {
            use crate::mock_table::MockTable;

            const INLINE: bool = $inline;

            $(#[derive($clone)])?
            struct Db(MockTable);

            impl std::ops::Deref for Db {
                type Target = MockTable;

                fn deref(&self) -> &MockTable {
                    &self.0
                }
            }

            /// The database is leaked so that spawned tasks can borrow it.
            fn create_db() -> &'static Db {
                Box::leak(Box::new(Db(MockTable::default())))
            }

            #[allow(clippy::duplicate_mod)]
            mod both_modes;
        }
    };
}

define_mode!(spawned, false, Clone);
define_mode!(inline, true);

mod prelude {
    pub(crate) use std::collections::{BTreeMap, HashMap};

    pub(crate) use anyhow::Result;
    pub(crate) use stampede_cached::*;
    pub(crate) use stampede_cached_tests::*;
    pub(crate) use tokio::time::{advance, sleep};
    pub(crate) use tokio::{join, spawn};

    pub(crate) use crate::mock_table::*;
}
