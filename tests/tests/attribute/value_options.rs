//! `cache_if` and its default, `value_tags`, and `untracked`.

use std::time::Duration;

use stampede_cached::{Cache, invalidate_tag, refresh, stampede_cached};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use crate::harness::*;

#[test]
fn cache_if_rejects_value_but_shares_it_with_waiters() {
    #[stampede_cached(ttl = "60s", swr = get_swr(), cache_if = |count| *count > 0)]
    async fn get_count(id: u8) -> anyhow::Result<Option<u8>> {
        simulate_load(Ok(Some(id))).await
    }
    let get_pair = async |id| {
        let (first, second) = tokio::join!(get_count(id), get_count(id));
        [first.unwrap(), second.unwrap()]
    };
    assert_load_count(1, [Some(1); 2], async || get_pair(1).await);
    assert_load_count(2, [Some(0); 2], async || get_pair(0).await);
}

#[test]
fn cache_if_rejection_keeps_older_entry() {
    fn is_first(load_index: &u32) -> bool {
        *load_index == 0
    }
    #[stampede_cached(ttl = "60s", cache_if = is_first)]
    async fn get_load_index() -> u32 {
        simulate_load(get_load_count()).await
    }
    run_scenario(async || {
        let results =
            [get_load_index().await, refresh(get_load_index()).await, get_load_index().await];
        assert_eq!(results, [0, 1, 0]);
    });
}

#[test]
fn inner_error_of_timeout_is_not_stored() {
    type Parsed = Result<u8, std::num::ParseIntError>;
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn parse(text: &str) -> Result<Parsed, Elapsed> {
        timeout(Duration::from_secs(1), simulate_load(text.parse())).await
    }
    assert_caches_result(Spawned, Ok(Ok(1)), || parse("1"));
    assert_load_count(2, true, async || parse("x").await.unwrap().is_err());
}

#[test]
fn cache_if_overrides_inner_error_default() {
    #[stampede_cached(ttl = "60s", cache_if = |_| true)]
    async fn get_row() -> Result<Result<u8, ()>, ()> {
        simulate_load(Ok(Err(()))).await
    }
    assert_load_count(1, Ok(Err(())), get_row);
}

/// Asserts that a function which returns `$output` stores only the results in `stored`.
macro_rules! assert_stores {
    ($output:ty, stored: $stored:expr, not_stored: $not_stored:expr) => {{
        #[stampede_cached(ttl = "60s", key = ())]
        async fn echo(result: $output) -> $output {
            simulate_load(result).await
        }
        for result in $stored {
            assert_load_count(1, result, async || echo(result).await);
        }
        for result in $not_stored {
            assert_load_count(2, result, async || echo(result).await);
        }
    }};
}

#[test]
fn nested_error_is_not_stored_at_any_depth() {
    type Fallible<T> = Result<T, ()>;
    const ERROR: Fallible<u8> = Err(());
    assert_stores!(Fallible<Option<Fallible<u8>>>, stored: [Ok(Some(Ok(1)))], not_stored: [Ok(Some(ERROR))]);
    assert_stores!(
        Option<Option<Fallible<u8>>>,
        stored: [Some(Some(Ok(1))), Some(None)],
        not_stored: [Some(Some(ERROR))]
    );
    assert_stores!(
        Fallible<Fallible<Option<Fallible<u8>>>>,
        stored: [Ok(Ok(Some(Ok(1)))), Ok(Ok(None))],
        not_stored: [Ok(Err(())), Ok(Ok(Some(ERROR)))]
    );
    assert_stores!(
        Fallible<Fallible<Fallible<Fallible<Fallible<u8>>>>>,
        stored: [Ok(Ok(Ok(Ok(Ok(1)))))],
        not_stored: [Ok(Err(())), Ok(Ok(Ok(Err(())))), Ok(Ok(Ok(Ok(ERROR))))]
    );
}

#[derive(Clone)]
struct User {
    id: u8,
    groups: Vec<String>,
}

async fn load_user() -> User {
    simulate_load(User { id: 7, groups: vec!["admins".to_owned()] }).await
}

/// Asserts that `tag` invalidates the result of `call`, and that another tag does not.
fn assert_has_tag<T>(tag: &str, call: impl AsyncFn() -> T) {
    run_scenario(async || {
        call().await;
        invalidate_tag("unrelated");
        call().await;
        assert_eq!(get_load_count(), 1);
        invalidate_tag(tag);
        call().await;
        assert_eq!(get_load_count(), 2);
    });
}

#[test]
fn value_tags_invalidate_entry_together_with_tags() {
    #[stampede_cached(ttl = "60s", tags = [email], value_tags = |user| [format!("user:{}", user.id)])]
    async fn find_user(email: &str) -> anyhow::Result<Option<User>> {
        Ok(Some(load_user().await))
    }
    assert_has_tag("user:7", || find_user("a@example.com"));
    assert_has_tag("a@example.com", || find_user("a@example.com"));
}

#[test]
fn value_tags_may_borrow_from_value() {
    fn get_groups(user: &User) -> impl Iterator<Item = &str> {
        user.groups.iter().map(String::as_str)
    }
    #[stampede_cached(ttl = "60s", value_tags = |user: &User| &user.groups)]
    async fn with_closure() -> User {
        load_user().await
    }
    #[stampede_cached(ttl = "60s", value_tags = get_groups)]
    async fn with_function() -> User {
        load_user().await
    }
    assert_has_tag("admins", with_closure);
    assert_has_tag("admins", with_function);
}

#[test]
fn value_tags_closure_owns_copy_of_skipped_argument() {
    #[stampede_cached(
        ttl = "60s",
        skip(prefix),
        value_tags = { let prefix = prefix.to_owned(); move |user| Some(format!("{prefix}:{}", user.id)) },
    )]
    async fn get_user(prefix: &str) -> User {
        load_user().await
    }
    assert_has_tag("shop:7", || get_user("shop"));
}

#[test]
fn untracked_function_is_not_a_dependency() {
    static TOKENS: Cache<(), u8> = Cache::new();
    static SETTINGS: Cache<(), u8> = Cache::new();
    #[stampede_cached(ttl = "60s", cache = TOKENS, untracked)]
    async fn get_token() -> u8 {
        1
    }
    #[stampede_cached(ttl = "60s", cache = SETTINGS)]
    async fn get_setting() -> u8 {
        2
    }
    #[stampede_cached(ttl = "60s")]
    async fn get_page() -> u8 {
        simulate_load(get_token().await + get_setting().await).await
    }
    run_scenario(async || {
        get_page().await;
        TOKENS.invalidate(&());
        assert_eq!((get_page().await, get_load_count()), (3, 1));
        SETTINGS.invalidate(&());
        assert_eq!((get_page().await, get_load_count()), (3, 2));
    });
}
