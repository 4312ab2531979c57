//! A single-key function and a batch function on one `Cache`.

use super::{Db, create_db};
use crate::prelude::*;

macro_rules! define_find_row {
    ($($options:tt)*) => {
        #[stampede_cached(cache = ROWS, skip(db), $($options)*)]
        async fn find_row(db: &Db, id: u64) -> Result<Option<Row>> {
            Ok(db.select_rows(&[id]).await?.pop())
        }
    };
}

#[tokio::test(start_paused = true)]
async fn functions_share_entries_and_running_loads() {
    define_find_rows!(Db, [], ttl = "60s", negative = "60s");
    define_find_row!(ttl = "60s", negative = "60s");
    let db = create_db();
    let (first, rows, second) =
        join!(find_row(db, 1), find_rows(db, &[1, 2, ABSENT_ID]), find_row(db, 2));
    assert_eq!(list_ids(rows), [1, 2]);
    assert_eq!([first, second].map(|row| row.unwrap().unwrap().id), [1, 2]);
    assert_eq!(find_row(db, ABSENT_ID).await.unwrap(), None);
    assert_eq!(db.take_queries(), [vec![1], vec![2, ABSENT_ID]]);
}

#[tokio::test(start_paused = true)]
async fn functions_with_different_error_types_share_absence_but_not_errors() {
    #[derive(Clone, Debug, PartialEq)]
    enum RowError {
        NotFound,
        Failed,
    }
    define_find_rows!(Db, [], ttl = "60s", negative = "60s");
    #[stampede_cached(ttl = "60s", negative = "60s", not_found = RowError::NotFound, cache = ROWS, skip(db))]
    async fn get_row(db: &Db, id: u64) -> Result<Row, RowError> {
        db.select_rows(&[id]).await.map_err(|_| RowError::Failed)?.pop().ok_or(RowError::NotFound)
    }
    let db = create_db();
    find_rows(db, &[ABSENT_ID]).await.unwrap();
    assert_eq!(get_row(db, ABSENT_ID).await, Err(RowError::NotFound));
    let (rows, row) = join!(biased; find_rows(db, &[INVALID_ID]), get_row(db, INVALID_ID));
    assert!(rows.is_err() && row == Err(RowError::Failed));
    let (row, rows) = join!(biased; get_row(db, INVALID_ID), find_rows(db, &[INVALID_ID]));
    assert!(rows.unwrap_err().is::<MockError>() && row == Err(RowError::Failed));
    assert_eq!(db.get_call_count(), 5);
}

#[tokio::test(start_paused = true)]
#[should_panic = "but their `swr` differs"]
async fn different_option_panics_and_names_it() {
    define_find_rows!(Db, [], ttl = "60s");
    define_find_row!(ttl = "60s", swr = "1s");
    let db = create_db();
    _ = join!(find_rows(db, &[1]), find_row(db, 1));
}

#[tokio::test(start_paused = true)]
#[should_panic = "make the single-key function return an `Option`"]
async fn single_key_function_without_not_found_result_panics() {
    define_find_rows!(Db, [], ttl = "60s");
    #[stampede_cached(ttl = "60s", cache = ROWS, skip(db))]
    async fn get_row(db: &Db, id: u64) -> Result<Row> {
        Ok(db.select_rows(&[id]).await?.remove(0))
    }
    let db = create_db();
    _ = join!(get_row(db, 1), find_rows(db, &[1]));
}
