//! The library's `tracing` events and spans.
//!
//! Each test sets a subscriber for its own thread. Callsite interest is cached per process, so the
//! tests run serially.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use stampede_cached::{Origin, stampede_cached};
use stampede_cached_tests::{
    MockBehavior, MockOrigin, millis, run_until_idle, secs, spawn_callers,
};
use tokio::time::sleep;
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, Level, info, info_span};
use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Clone, Default)]
struct LogBuffer(Arc<Mutex<Vec<u8>>>);

impl io::Write for LogBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct LogCapture {
    log: LogBuffer,
    _subscriber: DefaultGuard,
    _serial_guard: MutexGuard<'static, ()>,
}

impl LogCapture {
    fn start() -> Self {
        static SERIAL_LOCK: Mutex<()> = Mutex::new(());
        let serial_guard = SERIAL_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let log = LogBuffer::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(Level::DEBUG)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(move || writer.clone())
            .finish();
        LogCapture {
            log,
            _subscriber: tracing::subscriber::set_default(subscriber),
            _serial_guard: serial_guard,
        }
    }

    fn find_lines(&self, text: &str) -> Vec<String> {
        let log = String::from_utf8(self.log.0.lock().unwrap().clone()).unwrap();
        log.lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
    }
}

#[stampede_cached(ttl = "10s", swr = "1h", name = "traced", skip(db))]
async fn get_traced(db: MockOrigin, key: &str) -> Result<u64> {
    let value = db.read().await.map_err(|error| anyhow::anyhow!("{error} for {key}"))?;
    info!("in the body");
    Ok(value)
}

#[tokio::test(flavor = "multi_thread")]
async fn load_runs_in_leader_span_on_other_thread() {
    let capture = LogCapture::start();
    let call = get_traced(MockOrigin::new(millis(0)), "miss");
    call.instrument(info_span!("request")).await.unwrap();
    let lines = capture.find_lines("in the body");
    assert!(lines[0].contains(r#"request:cache_load{cache="traced" cause="miss"}"#), "{lines:?}");
}

#[tokio::test(start_paused = true)]
async fn refresh_has_own_span_and_request_span_closes() {
    let (capture, db) = (LogCapture::start(), MockOrigin::new(millis(100)));
    get_traced(db.clone(), "refresh").await.unwrap();
    sleep(secs(11)).await;
    get_traced(db.clone(), "refresh").instrument(info_span!("request")).await.unwrap();
    run_until_idle().await;
    assert_eq!(capture.find_lines("request").len(), 1);
    sleep(secs(1)).await;
    let lines = capture.find_lines("in the body");
    assert!(lines[1].contains(r#" cache_load{cache="traced" cause="stale"}"#), "{lines:?}");
}

#[tokio::test(start_paused = true)]
async fn background_failures_are_logged_without_keys_and_warnings_are_rate_limited() {
    let (capture, db) = (LogCapture::start(), MockOrigin::new(millis(0)));
    let keys: Vec<_> = (0..5).map(|index| format!("secret {index}")).collect();
    for _ in 0..3 {
        for key in &keys {
            get_traced(db.clone(), key).await.unwrap();
        }
        db.set_failing(true);
        sleep(secs(11)).await;
    }
    let lines = capture.find_lines("a background load failed");
    assert_eq!((lines.len(), capture.find_lines("WARN").len()), (10, 2));
    assert_eq!(capture.find_lines("secret"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn persistent_unshared_failure_warns_once() {
    #[stampede_cached(ttl = "0s", skip(db), share_errors = false)]
    async fn get(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (capture, db) = (LogCapture::start(), MockOrigin::new(millis(10)));
    db.enqueue_behaviors([MockBehavior::Fail]);
    spawn_callers(100, |_| get(db.clone())).join_all().await;
    assert_eq!(capture.find_lines("WARN"), [""; 0]);
    db.set_failing(true);
    for _ in 0..2 {
        spawn_callers(100, |_| get(db.clone())).join_all().await;
    }
    let warnings = capture.find_lines("WARN");
    assert!(warnings.len() == 1 && warnings[0].contains("`share_errors`"), "{warnings:?}");
}

#[tokio::test(start_paused = true)]
async fn breaker_warns_on_open_and_close_but_not_on_failed_probe() {
    static UNRELIABLE: Origin = Origin::new("unreliable").breaker(1, secs(1));
    #[stampede_cached(ttl = "0s", origin = UNRELIABLE, skip(db))]
    async fn get(db: MockOrigin) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (capture, db) = (LogCapture::start(), MockOrigin::new(millis(0)));
    db.enqueue_behaviors([MockBehavior::Fail, MockBehavior::Fail, MockBehavior::Fail]);
    for _ in 0..4 {
        _ = get(db.clone()).await;
        sleep(secs(1)).await;
    }
    let warnings = capture.find_lines("WARN");
    assert_eq!(warnings.len(), 2);
    assert!(warnings[0].ends_with(r#"is now open origin="unreliable""#), "{warnings:?}");
    assert!(warnings[1].ends_with(r#"is now closed origin="unreliable""#), "{warnings:?}");
}

#[tokio::test(start_paused = true)]
async fn failure_is_logged_after_stale_fallback_or_cancellation() {
    #[stampede_cached(ttl = "1s", stale_if_error = "1h", skip(db))]
    async fn get(db: MockOrigin, _key: u64) -> Result<u64> {
        Ok(db.read().await?)
    }
    let (capture, db) = (LogCapture::start(), MockOrigin::new(millis(10)));
    get(db.clone(), 1).await.unwrap();
    db.set_failing(true);
    sleep(secs(2)).await;
    get(db.clone(), 1).await.unwrap();
    get(db.clone(), 2).await.unwrap_err();
    assert_eq!(capture.find_lines("load failed").len(), 1);
    tokio::time::timeout(millis(1), get(db.clone(), 2)).await.unwrap_err();
    sleep(secs(1)).await;
    assert_eq!(capture.find_lines("load failed").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn panics_do_not_trigger_share_errors_warning() {
    let (capture, db) = (LogCapture::start(), MockOrigin::new(millis(10)));
    db.enqueue_behaviors([MockBehavior::Panic, MockBehavior::Panic, MockBehavior::Panic]);
    let mut callers = spawn_callers(20, |_| get_traced(db.clone(), "panics")).0;
    callers.pop().unwrap().await.unwrap().unwrap();
    assert_eq!(capture.find_lines("share_errors"), [""; 0]);
}
