//! A return type is classified by type resolution, so aliases work.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use stampede_cached::stampede_cached;

use crate::harness::*;

/// Checks a function that parses its argument: the value is stored, and the error never is.
fn assert_parser_caches_only_ok<F, E: Debug>(mode: ExecutionMode, parse: impl Fn(&'static str) -> F)
where
    F: Future<Output = Result<u8, E>> + Send,
{
    let parse = &parse;
    assert_caches_local_result(mode, 1, || async { parse("1").await.unwrap() });
    assert_load_count(2, true, async || parse("x").await.is_err());
}

macro_rules! test_parsers {
    ($($test:ident: $output:ty => $mode:ident;)*) => {$(
        #[test]
        fn $test() {
            #[stampede_cached(ttl = "60s", swr = get_swr())]
            async fn parse(text: &str) -> $output {
                simulate_load(()).await;
                let number = text.parse().map_err(io::Error::other)?;
                Ok(number)
            }
            assert_parser_caches_only_ok($mode, parse);
        }
    )*};
}

type Res<T> = anyhow::Result<T>;

#[derive(Debug)]
struct NotSync(#[allow(dead_code)] Cell<u8>);

impl From<io::Error> for NotSync {
    fn from(_: io::Error) -> Self {
        NotSync(Cell::new(0))
    }
}

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Io(#[from] io::Error),
}

test_parsers! {
    anyhow_error_is_not_stored: anyhow::Result<u8> => Spawned;
    io_error_is_not_stored: io::Result<u8> => Spawned;
    enum_error_is_not_stored: Result<u8, AppError> => Spawned;
    error_that_is_clone_is_not_stored: Result<u8, Arc<io::Error>> => Spawned;
    error_behind_alias_is_not_stored: Res<u8> => Spawned;
    error_that_is_not_sync_is_not_stored: Result<u8, NotSync> => Spawned;
    boxed_error_is_not_stored: Result<u8, Box<dyn Error + Send + Sync>> => Spawned;
    error_that_is_not_send_is_not_stored: Result<u8, Box<dyn Error>> => Inline;
}

#[test]
fn none_is_not_stored_even_behind_an_alias() {
    type Found = Res<Option<u8>>;
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn plain(id: u8) -> Option<u8> {
        simulate_load(id.checked_sub(1)).await
    }
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn aliased(id: u8) -> Found {
        Ok(simulate_load(id.checked_sub(1)).await)
    }
    assert_caches_result(Spawned, Some(0), || plain(1));
    assert_load_count(2, None, async || plain(0).await);
    assert_load_count(2, None, async || aliased(0).await.unwrap());
}

#[test]
fn other_type_named_result_is_stored_as_value() {
    #[derive(Clone, Debug, PartialEq)]
    struct Result<T>(T);
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f() -> Result<u8> {
        simulate_load(Result(1)).await
    }
    assert_caches_result(Spawned, Result(1), f);
}

#[test]
fn error_may_borrow_from_argument() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn parse(text: &str) -> Result<u8, &str> {
        simulate_load(text.parse().map_err(|_| text)).await
    }
    assert_parser_caches_only_ok(Inline, parse);
}

#[test]
fn static_references_leave_the_future_send() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(name: &'static str) -> Result<&'static str, &'static str> {
        simulate_load(Ok(name)).await
    }
    assert_caches_result(Spawned, Ok("a"), || async { f("a").await });
}

#[test]
fn return_and_tail_expressions_coerce_to_output_type() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f(early: bool) -> Arc<dyn Debug + Send + Sync> {
        if simulate_load(early).await {
            return Arc::new(1);
        }
        Arc::new('a')
    }
    assert_load_count(2, "1 'a'".to_owned(), async || {
        format!("{:?} {:?}", f(true).await, f(false).await)
    });
}

#[test]
fn unit_function_loads_once() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f() {
        simulate_load(()).await;
    }
    assert_caches_result(Spawned, (), f);
}

#[test]
fn not_found_accepts_constant() {
    #[derive(Debug, PartialEq)]
    struct Status(u16);
    impl Status {
        const NOT_FOUND: Status = Status(404);
    }
    #[stampede_cached(ttl = "60s", swr = get_swr(), negative = "5s", not_found = Status::NOT_FOUND)]
    async fn f(code: u16) -> Result<u8, Status> {
        simulate_load(Err(Status(code))).await
    }
    assert_load_count(1, Err(Status(404)), async || f(404).await);
    assert_load_count(2, Err(Status(500)), async || f(500).await);
}

#[test]
fn value_may_be_closure_that_borrows_from_its_parameter() {
    #[stampede_cached(ttl = "60s", swr = get_swr())]
    async fn f() -> Arc<dyn Fn(&str) -> &str + Send + Sync> {
        simulate_load(Arc::new(str::trim)).await
    }
    assert_load_count(1, "a", async || f().await(" a "));
}
