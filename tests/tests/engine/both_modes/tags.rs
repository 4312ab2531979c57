use super::prelude::*;

static PAGES: Cache<(u64, u64), u64> = Cache::new();

#[stampede_cached(ttl = "1h", skip(db), cache = PAGES, tags = ["pages", format!("shop:{shop}")])]
async fn get_page(db: &Db, shop: u64, _number: u64) -> Result<u64> {
    Ok(db.read().await?)
}

#[stampede_cached(ttl = "1h", negative = "1h", skip(db), tags = [format!("shop:{shop}")])]
async fn get_logo(db: &Db, shop: u64) -> Result<Option<u64>> {
    Ok(db.read_optional().await?)
}

#[tokio::test(start_paused = true)]
async fn tag_invalidates_only_its_entries_in_every_cache() {
    let _guard = isolate();
    let db = create_mock_db(0);
    db.set_value(0);
    let read_all = async || {
        let pages = [get_page(db, 1, 1).await, get_page(db, 1, 2).await, get_page(db, 2, 1).await];
        (pages.map(Result::unwrap), get_logo(db, 1).await.unwrap(), get_logo(db, 2).await.unwrap())
    };
    read_all().await;
    db.set_value(5);
    invalidate_tag("shop:1");
    assert_eq!(read_all().await, ([5, 5, 0], Some(5), None));
    db.set_value(6);
    invalidate_tag("pages");
    assert_eq!(read_all().await, ([6, 6, 6], Some(5), None));
}

#[tokio::test(start_paused = true)]
async fn unrelated_tag_invalidations_keep_entry() {
    let _guard = isolate();
    let db = create_mock_db(0);
    get_page(db, 1, 1).await.unwrap();
    (2..50_000).for_each(|shop| _ = invalidate_tag(format!("shop:{shop}")));
    get_page(db, 1, 1).await.unwrap();
    assert_eq!(db.get_call_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn inserted_value_is_invalidated_by_tags() {
    let _guard = isolate();
    get_page(create_mock_db(0), 1, 1).await.unwrap();
    PAGES.insert((1, 1), 8);
    PAGES.insert((1, 2), 9);
    invalidate_tag("shop:2");
    assert_eq!(PAGES.peek(&(1, 1)), Some(8), "an insert inherits the tags of the replaced entry");
    PAGES.insert((1, 2), 9);
    invalidate_tag("shop:1");
    assert_eq!((PAGES.peek(&(1, 1)), PAGES.peek(&(1, 2))), (None, None));
}

#[tokio::test(start_paused = true)]
async fn inserted_value_of_untagged_function_ignores_tags() {
    static CACHE: Cache<u64, u64> = Cache::new();
    #[stampede_cached(ttl = "1h", skip(db), cache = CACHE)]
    async fn get_untagged(db: &Db, _key: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    let _guard = isolate();
    get_untagged(create_mock_db(0), 1).await.unwrap();
    CACHE.insert(2, 9);
    invalidate_tag("pages");
    assert_eq!(CACHE.peek(&2), Some(9));
}
