//! The expansion raises no lint of its own, and keeps the user's docs, visibility and lint levels.

#![deny(warnings, missing_docs, clippy::pedantic, clippy::nursery, rust_2018_idioms)]
#![deny(
    unused_qualifications,
    unused_results,
    unused_lifetimes,
    trivial_casts,
    let_underscore_drop
)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::shadow_unrelated, clippy::shadow_reuse)]
#![forbid(unsafe_code, unused_variables, unused_imports)]

/// Public, so that `missing_docs` applies.
pub mod api {
    use stampede_cached::{Cache, Origin, stampede_cached};

    static DB: Origin = Origin::new("db");

    /// A receiver.
    #[derive(Clone, Default)]
    pub struct Service {
        names: Cache<(u8, String), usize>,
    }

    impl Service {
        /// Most options at once.
        ///
        /// # Errors
        ///
        /// If the call is rejected.
        #[stampede_cached(
            ttl = |_| std::time::Duration::from_secs(9), jitter = 0.1, swr = "1s", stale_if_error = "1h",
            negative = "1s", exists = id > 0, refresh_ahead(idle = "1h"), timeout = "2s", soft_timeout = "1s",
            max_wait = "1s", origin = DB, share_errors, tags = ["all", format!("id:{id}")], cache = self.names,
            key = (id, name.to_lowercase()), cache_if = |length| *length > 0, value_tags = |length| [length.to_string()],
            untracked, inline = false,
        )]
        pub async fn length(&self, id: u8, name: &str) -> anyhow::Result<Option<usize>> {
            Ok(Some(name.len()))
        }
    }

    /// An item comes first in the body, and an argument is only there for the key.
    #[stampede_cached(ttl = "1s")]
    pub async fn with_item(mut id: u8, _version: u8, _: String) -> u8 {
        const STEP: u8 = 1;
        id += STEP;
        id
    }

    /// The body is one line.
    #[stampede_cached(ttl = "1s")]
    #[rustfmt::skip]
    pub async fn with_one_line(id: u8) -> u8 { id }

    /// The body never reaches its end.
    #[stampede_cached(ttl = "1s", inline)]
    pub async fn diverging(id: u8) -> u8 {
        loop {
            if id > 0 {
                return id;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Levels set on the function, inside it and on a parameter all apply.
    #[stampede_cached(ttl = "1s")]
    #[expect(unused_parens)]
    #[rustfmt::skip]
    pub async fn with_lint_levels(#[allow(non_snake_case)] Id: u8, #[allow(unused_mut)] mut step: u8) -> u8 {
        #![allow(unused_braces)]
        let sum = (Id + step);
        u8::min({ sum }, 9)
    }

    /// A `mut` that is not needed is still reported.
    #[stampede_cached(ttl = "1s")]
    #[expect(unused_mut)]
    pub async fn with_unused_mut(mut id: u8) -> u8 {
        id
    }
}

#[tokio::test(start_paused = true)]
async fn expansion_compiles_under_denied_lints() {
    assert_eq!(api::Service::default().length(1, "ab").await.ok(), Some(Some(2)));
    let all = tokio::join!(
        api::with_item(0, 0, String::new()),
        api::with_one_line(1),
        api::diverging(1),
        api::with_lint_levels(1, 0),
        api::with_unused_mut(1)
    );
    assert_eq!(all, (1, 1, 1, 1, 1));
}
