//! What the waiters of a failed load receive, for each kind of error type and value of `share_errors`.

use std::error::Error as StdError;
use std::io;

use stampede_cached::{Error, stampede_cached};

use crate::harness::*;

#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error("query failed")]
    Failed(#[source] io::Error),
    #[error(transparent)]
    Cache(#[from] Error),
}

async fn run_failing_query() -> Result<u8, QueryError> {
    simulate_load(Err(QueryError::Failed(io::Error::other("connection reset")))).await
}

/// Makes three concurrent calls that fail, and passes `check_errors` the errors of the leader and a waiter.
fn run_failing_calls<E>(
    expected_load_count: u32,
    call: impl AsyncFn() -> Result<u8, E>,
    check_errors: impl Fn(E, E),
) {
    run_scenario(async || {
        let (Err(leader), Err(waiter), Err(_)) = tokio::join!(call(), call(), call()) else {
            panic!("expected every call to fail");
        };
        assert_eq!(get_load_count(), expected_load_count);
        check_errors(leader, waiter);
    });
}

/// Asserts that `leader` is the body's error, and that `waiter` has the same message and source.
fn assert_shared_by_message(leader: &(dyn StdError + 'static), waiter: &(dyn StdError + 'static)) {
    assert!(matches!(leader.downcast_ref(), Some(QueryError::Failed(_))));
    assert!(matches!(waiter.downcast_ref(), Some(Error::Shared(_))));
    assert_eq!(waiter.to_string(), "query failed");
    assert_eq!(waiter.source().unwrap().to_string(), "connection reset");
}

#[test]
fn closure_takes_precedence_over_clone_and_message() {
    #[stampede_cached(ttl = "60s", share_errors = |error| error.to_uppercase())]
    async fn get_cloneable() -> Result<u8, String> {
        simulate_load(Err("error".to_owned())).await
    }
    #[stampede_cached(ttl = "60s", share_errors = |_| anyhow::anyhow!("copy"))]
    async fn get_anyhow() -> anyhow::Result<u8> {
        Ok(run_failing_query().await?)
    }
    run_failing_calls(1, get_cloneable, |leader, waiter| {
        assert_eq!([leader, waiter], ["error", "ERROR"]);
    });
    run_failing_calls(1, get_anyhow, |leader, waiter| {
        assert_eq!([leader.to_string(), waiter.to_string()], ["query failed", "copy"]);
    });
}

#[test]
fn cloneable_error_is_cloned() {
    #[stampede_cached(ttl = "60s")]
    async fn get_row() -> Result<u8, u16> {
        simulate_load(Err(503)).await
    }
    run_failing_calls(1, get_row, |leader, waiter| assert_eq!([leader, waiter], [503, 503]));
}

macro_rules! test_shared_by_default {
    ($($test:ident: $error:ty $(, $option:ident)?;)*) => {$(
        #[test]
        fn $test() {
            #[stampede_cached(ttl = "60s" $(, $option)?)]
            async fn get_row() -> Result<u8, $error> {
                Ok(run_failing_query().await?)
            }
            run_failing_calls(1, get_row, |leader, waiter| assert_shared_by_message(&*leader, &*waiter));
        }
    )*};
}

test_shared_by_default! {
    anyhow_error_is_shared_by_default: anyhow::Error;
    anyhow_error_is_shared_by_default_when_inline: anyhow::Error, inline;
    eyre_report_is_shared_by_default: eyre::Report;
    boxed_error_is_shared_by_default: Box<dyn StdError + Send + Sync>;
    boxed_error_without_send_is_shared_by_default: Box<dyn StdError>;
}

#[test]
fn io_error_is_shared_by_default_with_its_kind() {
    #[stampede_cached(ttl = "60s")]
    async fn get_row() -> io::Result<u8> {
        run_failing_query().await.map_err(|error| io::Error::new(io::ErrorKind::BrokenPipe, error))
    }
    run_failing_calls(1, get_row, |leader, waiter| {
        assert_eq!(waiter.kind(), io::ErrorKind::BrokenPipe);
        assert_shared_by_message(leader.get_ref().unwrap(), waiter.get_ref().unwrap());
    });
}

#[test]
fn default_sharing_does_not_apply_map_error() {
    #[stampede_cached(ttl = "60s", timeout = "1s", map_error = |_| anyhow::anyhow!("timed out"))]
    async fn get_row() -> anyhow::Result<u8> {
        Ok(run_failing_query().await?)
    }
    run_failing_calls(1, get_row, |leader, waiter| assert_shared_by_message(&*leader, &*waiter));
}

#[test]
fn not_found_closure_accepts_error_shared_by_default() {
    #[stampede_cached(ttl = "60s", negative = "5s", not_found = |error| error.is::<QueryError>())]
    async fn get_row() -> anyhow::Result<u8> {
        Ok(run_failing_query().await?)
    }
    assert_load_count(1, "query failed".to_owned(), async || {
        get_row().await.unwrap_err().to_string()
    });
}

#[test]
fn bare_share_errors_shares_enum_by_message() {
    #[stampede_cached(ttl = "60s", share_errors)]
    async fn get_row() -> Result<u8, QueryError> {
        run_failing_query().await
    }
    run_failing_calls(1, get_row, |leader, waiter| {
        let QueryError::Cache(shared) = waiter else { panic!("expected a shared error") };
        assert_shared_by_message(&leader, &shared);
    });
}

#[test]
fn enum_error_is_not_shared_by_default() {
    #[stampede_cached(ttl = "60s")]
    async fn get_row() -> Result<u8, QueryError> {
        run_failing_query().await
    }
    run_failing_calls(3, get_row, |_, waiter| assert!(matches!(waiter, QueryError::Failed(_))));
}

#[test]
fn share_errors_false_gives_each_caller_its_own_error() {
    #[stampede_cached(ttl = "60s", share_errors = false)]
    async fn get_anyhow() -> anyhow::Result<u8> {
        Ok(run_failing_query().await?)
    }
    #[stampede_cached(ttl = "60s", share_errors = false)]
    async fn get_cloneable() -> Result<u8, u32> {
        simulate_load(Err(get_load_count())).await
    }
    run_failing_calls(3, get_anyhow, |_, waiter| assert!(waiter.is::<QueryError>()));
    run_failing_calls(3, get_cloneable, |leader, waiter| assert_ne!(leader, waiter));
}
