//! The cached functions. Each body requests its result from the test process.

use std::hash::{Hash, Hasher};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::bail;
use serde::{Deserialize, Serialize, Serializer, ser};
use stampede_cached::{Cache, Origin, stampede_cached};

use crate::{get_duration_setting, get_setting, query_origin};

#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub(crate) struct Text(pub(crate) String);

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_str() {
            "unencodable" => Err(ser::Error::custom("value cannot be serialized")),
            text => serializer.serialize_str(text),
        }
    }
}

type LoadResult = anyhow::Result<Option<Text>>;
type TextCache = Cache<String, Text>;

async fn load_text() -> LoadResult {
    match query_origin().await.as_str() {
        "none" => Ok(None),
        "fail" => bail!("the origin failed"),
        "panic" => std::panic::resume_unwind(Box::new("the origin panicked")),
        "huge" => Ok(Some(Text("x".repeat(9 << 20)))),
        text => Ok(Some(Text(text.to_owned()))),
    }
}

fn get_ttl() -> Duration {
    get_duration_setting("TTL", 60_000)
}

static PLAIN: LazyLock<TextCache> = LazyLock::new(|| {
    let version = get_setting("VERSION").map_or(1, |version| version.parse().unwrap());
    Cache::distributed("plain").version(version)
});

#[stampede_cached(ttl = get_ttl(), beta = 0.0, share_errors, cache = *PLAIN)]
async fn get_plain(key: &str) -> LoadResult {
    load_text().await
}

macro_rules! define_functions {
    ($($name:literal => $function:ident in $cache:ident: |$key:ident| ($($options:tt)*);)*) => {
        $(
            static $cache: TextCache = Cache::distributed($name);

            #[stampede_cached(ttl = get_ttl(), cache = $cache, $($options)*)]
            async fn $function($key: &str) -> LoadResult {
                load_text().await
            }
        )*

        pub(crate) fn get_cache(function: &str) -> &'static TextCache {
            match function {
                $($name => &$cache,)*
                "local" => &LOCAL,
                _ => &PLAIN,
            }
        }

        async fn call_text_function(function: &str, key: &str) -> LoadResult {
            match function {
                $($name => $function(key).await,)*
                "local" => get_local(key).await,
                _ => get_plain(key).await,
            }
        }
    };
}

static LOCAL: TextCache = Cache::new();

#[stampede_cached(ttl = get_ttl(), beta = 0.0, tags = [format!("tag-{key}"), "every"], cache = LOCAL)]
async fn get_local(key: &str) -> LoadResult {
    load_text().await
}

fn weigh_text(_: &Text) -> usize {
    if get_setting("WEIGHT_PANICS").is_some() {
        std::panic::resume_unwind(Box::new("the weight closure panicked"));
    }
    1
}

static SERIAL_ORIGIN: Origin = Origin::new("origin").limit(1);

define_functions! {
    "early" => get_early in EARLY: |key| (beta = 1e6);
    "swr" => get_swr in SWR: |key| (beta = 0.0, swr = "10m");
    "resilient" => get_resilient in RESILIENT: |key| (beta = 0.0, stale_if_error = "10m");
    "negative" => get_negative in NEGATIVE: |key| (negative = "60s");
    "ahead" => get_ahead in AHEAD: |key| (refresh_ahead);
    "tagged" => get_tagged in TAGGED: |key| (beta = 0.0, swr = "10m", tags = [format!("tag-{key}"), "every"]);
    "valued" => get_valued in VALUED: |key| (value_tags = |text: &Text| [format!("value-{}", text.0)]);
    "unweighable" => get_unweighable in UNWEIGHABLE: |key| (capacity = 100, weight = weigh_text);
    "jittered" => get_jittered in JITTERED: |key| (jitter = 0.9);
    "inline" => get_inline in INLINE: |key| (beta = 0.0, swr = "10m", inline);
    "timed" => get_timed in TIMED: |key| (timeout = "2s");
    "limited" => get_limited in LIMITED: |key| (origin = SERIAL_ORIGIN);
}

#[derive(Debug)]
enum LookupError {
    Missing,
}

static ROWS: Cache<String, String> = Cache::distributed("rows");

#[stampede_cached(ttl = "60s", negative = "60s", not_found = LookupError::Missing, cache = ROWS)]
async fn get_row(key: &str) -> Result<String, LookupError> {
    Some(query_origin().await).filter(|text| text != "missing").ok_or(LookupError::Missing)
}

static TOKENS: Cache<String, String> = Cache::distributed("tokens");

#[stampede_cached(ttl = |_: &String| get_ttl(), cache = TOKENS)]
async fn get_token(key: &str) -> String {
    query_origin().await
}

/// A key of two strings. All values have the same hash.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Pair(String, Option<String>);

impl Hash for Pair {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

static PAIRS: Cache<Pair, String> = Cache::distributed("pairs");

#[stampede_cached(ttl = "60s", cache = PAIRS)]
async fn get_pair(key: Pair) -> String {
    query_origin().await
}

/// A key whose serialized form omits the field that distinguishes it from other keys.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Lossy {
    #[serde(skip)]
    pub(crate) tenant: String,
}

pub(crate) static LOSSY: Cache<Lossy, String> = Cache::distributed("lossy");

#[stampede_cached(ttl = "60s", cache = LOSSY)]
async fn get_lossy(key: Lossy) -> String {
    query_origin().await
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Account {
    #[serde(skip)]
    role: String,
}

static ACCOUNTS: Cache<String, Account> = Cache::distributed("accounts");

#[stampede_cached(ttl = "60s", cache = ACCOUNTS)]
async fn get_account(key: &str) -> Account {
    Account { role: query_origin().await }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OriginalPlan {
    limit: Option<String>,
}

/// A later release's `OriginalPlan`. A node uses only one of the two caches named `plans`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RenamedPlan {
    quota: Option<String>,
}

static ORIGINAL_PLANS: Cache<String, OriginalPlan> = Cache::distributed("plans");
static RENAMED_PLANS: Cache<String, RenamedPlan> = Cache::distributed("plans");

#[stampede_cached(ttl = "60s", cache = ORIGINAL_PLANS)]
async fn get_original_plan(key: &str) -> OriginalPlan {
    OriginalPlan { limit: Some(query_origin().await) }
}

#[stampede_cached(ttl = "60s", cache = RENAMED_PLANS)]
async fn get_renamed_plan(key: &str) -> RenamedPlan {
    RenamedPlan { quota: Some(query_origin().await) }
}

static CHUNK_SIZES: Cache<String, (String, usize)> = Cache::distributed("chunk_sizes");

#[stampede_cached(ttl = "60s", beta = 0.0, cache = CHUNK_SIZES, batch(keys = keys, row_key = |row| row.0.clone()))]
async fn get_chunk_sizes(keys: Vec<&str>) -> anyhow::Result<Vec<(String, usize)>> {
    load_text().await?;
    Ok(keys.iter().map(|key| ((*key).to_owned(), keys.len())).collect())
}

static HISTORIES: Cache<String, String> = Cache::distributed("histories");
static REMOVED_HISTORIES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Appends the origin's value to the previous one.
#[stampede_cached(
    ttl = "60s", beta = 0.0, cache = HISTORIES, tags = [format!("history-{key}")], previous = history,
    on_removal = |_, history, cause| REMOVED_HISTORIES.lock().unwrap().push(format!("{history}:{cause:?}")),
)]
async fn get_history(key: &str) -> String {
    history.unwrap_or_default() + &query_origin().await
}

pub(crate) static NUMBER_LOAD_COUNT: AtomicU64 = AtomicU64::new(0);
pub(crate) static NUMBERS: Cache<u64, u64> = Cache::distributed("numbers");

/// Counts its loads in this process, so that a test can make many.
#[stampede_cached(ttl = "1h", beta = 0.0, cache = NUMBERS)]
pub(crate) async fn get_number(key: u64) -> u64 {
    NUMBER_LOAD_COUNT.fetch_add(1, Ordering::Relaxed);
    key
}

pub(crate) static PAGES: Cache<String, String> = Cache::distributed("pages");
static TAGGED_PAGES: Cache<String, String> = Cache::distributed("tagged_pages");

/// Calls the function that `path`, which is `function/key`, names.
fn call_path(path: &str) -> Pin<Box<dyn Future<Output = String> + Send + '_>> {
    let (function, key) = path.split_once('/').unwrap();
    Box::pin(call_function(function, key))
}

#[stampede_cached(ttl = "60s", beta = 0.0, cache = PAGES)]
async fn get_page(path: &str) -> String {
    call_path(path).await
}

#[stampede_cached(ttl = "60s", beta = 0.0, tags = ["every"], cache = TAGGED_PAGES)]
async fn get_tagged_page(path: &str) -> String {
    call_path(path).await
}

#[stampede_cached(ttl = "60s", beta = 0.0)]
async fn get_local_page(path: &str) -> String {
    call_path(path).await
}

pub(crate) async fn call_function(function: &str, key: &str) -> String {
    match function {
        "row" => get_row(key).await.unwrap_or_else(|error| format!("{error:?}")),
        "pair" => {
            let mut parts = key.split('|').map(String::from);
            get_pair(Pair(parts.next().unwrap(), parts.next())).await
        }
        "account" => get_account(key).await.role,
        "original_plan" => format!("{:?}", get_original_plan(key).await.limit),
        "renamed_plan" => format!("{:?}", get_renamed_plan(key).await.quota),
        "page" => get_page(key).await,
        "tagged_page" => get_tagged_page(key).await,
        "local_page" => get_local_page(key).await,
        "batch" => match get_chunk_sizes(key.split(',').collect()).await {
            Ok(rows) => Vec::from_iter(rows.iter().map(|(_, size)| size.to_string())).join(","),
            Err(error) => error.to_string(),
        },
        "batch_invalidate" => format!("{:?}", CHUNK_SIZES.invalidate(key).await),
        "history" => get_history(key).await,
        "history_peek" => format!("{:?}", HISTORIES.peek(key)),
        "history_expire" => format!("{:?}", HISTORIES.expire(key).await),
        "history_invalidate" => format!("{:?}", HISTORIES.invalidate(key).await),
        "history_removals" => REMOVED_HISTORIES.lock().unwrap().join(","),
        "token" => get_token(key).await,
        "lossy" => get_lossy(Lossy { tenant: key.into() }).await,
        _ => match call_text_function(function, key).await {
            Ok(Some(Text(text))) if text.len() > 1_000 => "huge".to_owned(),
            Ok(Some(Text(text))) => text,
            Ok(None) => "none".to_owned(),
            Err(error) => error.to_string(),
        },
    }
}
