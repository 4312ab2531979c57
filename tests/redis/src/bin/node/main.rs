//! One process of a multi-process test. It reads settings from the environment and commands from
//! standard input, each `<id> <words>`, and prints `reply <id> <text>`. A load prints `load <id>` and
//! waits for `<id> result <text>`.

mod functions;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use stampede_cached::redis::{self, Config};
use stampede_cached::{Delivery, bypass, expire_tag, invalidate_tag, isolate, observe, refresh};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_blocking};

use functions::{
    LOSSY, Lossy, NUMBER_LOAD_COUNT, NUMBERS, PAGES, Text, call_function, get_cache, get_number,
};

static PENDING_LOADS: Mutex<BTreeMap<String, oneshot::Sender<String>>> =
    Mutex::new(BTreeMap::new());

/// A runtime that only calls `install`.
static INSTALL_RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);

fn get_setting(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn get_duration_setting(name: &str, default: u64) -> Duration {
    Duration::from_millis(get_setting(name).map_or(default, |value| value.parse().unwrap()))
}

async fn query_origin() -> String {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let (sender, receiver) = oneshot::channel();
    PENDING_LOADS.lock().unwrap().insert(id.to_string(), sender);
    println!("load {id}");
    receiver.await.unwrap()
}

fn install_redis() -> String {
    let url = get_setting("URL").unwrap();
    let mut config = match (get_setting("SENTINELS"), url.contains(',')) {
        (Some(sentinels), _) => Config::sentinel(sentinels.split(','), url, "test"),
        (None, true) => Config::cluster(url.split_terminator(','), "test"),
        (None, false) => Config::new(url, "test"),
    };
    if let Some(pem) = get_setting("ROOT") {
        config = config.root_certificates(pem);
    }
    if let (Some(chain), Some(key)) = (get_setting("CERTIFICATE"), get_setting("KEY")) {
        config = config.client_certificate(chain, key);
    }
    // A busy machine must not open the breaker in a test that does not concern timeouts.
    let config = config.deadline(get_duration_setting("DEADLINE", 10_000));
    match redis::install(config.lease(get_duration_setting("LEASE", 60_000))) {
        Ok(()) => "installed".to_owned(),
        Err(error) => error.to_string(),
    }
}

fn main() {
    tracing_subscriber::fmt().without_time().init();
    let create_runtime = |thread_count| {
        Builder::new_multi_thread().worker_threads(thread_count).enable_all().build().unwrap()
    };
    let runtime = create_runtime(2);
    if get_setting("LATE_INSTALL").is_none() {
        let install_handle = match get_setting("INSTALL_RUNTIME").as_deref() {
            Some("none") => None,
            Some("other") => {
                Some(INSTALL_RUNTIME.lock().unwrap().insert(create_runtime(1)).handle().clone())
            }
            _ => Some(runtime.handle().clone()),
        };
        let _runtime_guard = install_handle.as_ref().map(Handle::enter);
        println!("{}", install_redis());
    }
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let (id, command) = line.split_once(' ').unwrap();
        if let Some(result) = command.strip_prefix("result ") {
            let sender = PENDING_LOADS.lock().unwrap().remove(id).unwrap();
            let _ = sender.send(result.to_owned());
            continue;
        }
        if let Some(write_command) = command.strip_prefix("return_after ") {
            apply_write(&Vec::from_iter(write_command.split(' ')));
            break;
        }
        if let Some(write_command) = command.strip_prefix("exit_after ") {
            apply_write(&Vec::from_iter(write_command.split(' ')));
            std::process::exit(0);
        }
        let (id, task) = (id.to_owned(), runtime.spawn(run_command(command.to_owned())));
        runtime.spawn(async move {
            let reply = task.await.unwrap_or_else(|_| "panic".to_owned());
            println!("reply {id} {reply}");
        });
    }
    runtime.shutdown_background();
}

/// Runs `command`, whose leading words may be modifiers such as `refresh`.
fn run_command(command: String) -> Pin<Box<dyn Future<Output = String> + Send>> {
    Box::pin(async move {
        let (first, rest) = command.split_once(' ').unwrap_or((&command, ""));
        let inner_command = || run_command(rest.to_owned());
        match first {
            "refresh" => refresh(inner_command()).await,
            "bypass" => bypass(inner_command()).await,
            "age" => observe(inner_command()).await.1.age().as_millis().to_string(),
            "fresh_for" => {
                let remaining = observe(inner_command()).await.1.fresh_for();
                remaining.unwrap_or_default().as_millis().to_string()
            }
            "timed" => {
                let start = Instant::now();
                inner_command().await;
                start.elapsed().as_millis().to_string()
            }
            "concurrent" => {
                let callers: JoinSet<_> = (0..50).map(|_| inner_command()).collect();
                let replies = BTreeSet::from_iter(callers.join_all().await);
                Vec::from_iter(replies).join(",")
            }
            "new_runtime" | "paused" | "isolated" => {
                let (is_paused, is_isolated, inner_command) =
                    (first == "paused", first == "isolated", inner_command());
                let run_on_new_runtime = move || {
                    let mut builder = Builder::new_current_thread();
                    let runtime = builder.enable_all().start_paused(is_paused).build().unwrap();
                    runtime.block_on(async {
                        let _guard = is_isolated.then(isolate);
                        inner_command.await
                    })
                };
                spawn_blocking(run_on_new_runtime).await.unwrap()
            }
            "unawaited" => {
                apply_write(&Vec::from_iter(rest.split(' ')));
                "done".to_owned()
            }
            _ => run_operation(&Vec::from_iter(command.split(' '))).await,
        }
    })
}

async fn run_operation(words: &[&str]) -> String {
    match *words {
        ["install"] => install_redis(),
        ["shut_down_install_runtime"] => {
            INSTALL_RUNTIME.lock().unwrap().take().unwrap().shutdown_background();
            "done".to_owned()
        }
        ["block_install_runtime"] => {
            let (sender, receiver) = oneshot::channel();
            INSTALL_RUNTIME.lock().unwrap().as_ref().unwrap().spawn(async {
                sender.send("done".to_owned()).unwrap();
                loop {
                    std::thread::park();
                }
            });
            receiver.await.unwrap()
        }
        ["link_state"] => format!("{:?}", redis::link_state()),
        ["load_outcomes", function] => format!("{:?}", get_cache(function).stats().outcomes),
        ["clock"] => SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().to_string(),
        ["get", function, key] => call_function(function, key).await,
        ["peek", function, key] => {
            get_cache(function).peek(key).map_or("absent".into(), |text| text.0)
        }
        ["stat", function, field] => {
            let stats = match function {
                "lossy" => LOSSY.stats(),
                "numbers" => NUMBERS.stats(),
                "page" => PAGES.stats(),
                _ => get_cache(function).stats(),
            };
            let text = format!("{:?}", stats.redis.unwrap());
            let (_, value) = text.split_once(&format!(" {field}: ")).unwrap();
            value.split([',', ' ']).next().unwrap().to_owned()
        }
        ["get_numbers", key_count] => {
            let initial_load_count = NUMBER_LOAD_COUNT.load(Ordering::Relaxed);
            JoinSet::from_iter((0..key_count.parse().unwrap()).map(get_number)).join_all().await;
            format!("{} loads", NUMBER_LOAD_COUNT.load(Ordering::Relaxed) - initial_load_count)
        }
        ["invalidate_numbers", first_key, end_key] => {
            let keys = first_key.parse::<u64>().unwrap()..end_key.parse().unwrap();
            let mut error_count = 0;
            for delivery in Vec::from_iter(keys.map(|key| NUMBERS.invalidate(&key))) {
                error_count += u64::from(delivery.await.is_err());
            }
            format!("{error_count} errors")
        }
        ["invalidate_many", function] => {
            (0..70_000)
                .for_each(|index| drop(get_cache(function).invalidate(&format!("key-{index}"))));
            "done".to_owned()
        }
        _ => match apply_write(words).await {
            Ok(()) => "delivered".to_owned(),
            Err(_) => "undelivered".to_owned(),
        },
    }
}

fn apply_write(words: &[&str]) -> Delivery {
    match *words {
        ["invalidate", "lossy", key] => LOSSY.invalidate(&Lossy { tenant: key.into() }),
        ["invalidate", function, key] => get_cache(function).invalidate(key),
        ["expire", function, key] => get_cache(function).expire(key),
        ["invalidate_all", function] => get_cache(function).invalidate_all(),
        ["expire_all", function] => get_cache(function).expire_all(),
        ["invalidate_tag", tag] => invalidate_tag(tag),
        ["expire_tag", tag] => expire_tag(tag),
        ["insert", function, key, value] => {
            get_cache(function).insert(key.into(), Text(value.into()))
        }
        _ => panic!("unknown command {words:?}"),
    }
}
