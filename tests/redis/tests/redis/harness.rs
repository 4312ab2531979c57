//! Starts `src/bin/node` processes, and provides the mock origin that they load from.

use std::collections::HashMap;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use stampede_cached_redis_tests::{Process, Server, TEST_TIMEOUT, wait_until};

pub(crate) fn sleep_ms(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// The origin of all nodes. A load reads the value when it starts, and may then be blocked.
#[derive(Clone)]
pub(crate) struct MockOrigin(Arc<Mutex<OriginState>>);

struct OriginState {
    value: String,
    load_count: usize,
    is_blocking: bool,
    blocked_loads: Vec<(Weak<Process>, String)>,
}

impl MockOrigin {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(OriginState {
            value: "v1".to_owned(),
            load_count: 0,
            is_blocking: false,
            blocked_loads: Vec::new(),
        })))
    }

    /// The values `none`, `missing`, `fail`, `panic`, `huge` and `unencodable` select that outcome.
    pub(crate) fn set_value(&self, value: &str) {
        value.clone_into(&mut self.0.lock().unwrap().value);
    }

    pub(crate) fn get_load_count(&self) -> usize {
        self.0.lock().unwrap().load_count
    }

    #[track_caller]
    pub(crate) fn wait_for_loads(&self, load_count: usize) {
        wait_until("the origin is called", || self.get_load_count() >= load_count);
    }

    pub(crate) fn block_loads(&self) {
        self.0.lock().unwrap().is_blocking = true;
    }

    /// Stops blocking new loads. Loads that are already blocked stay blocked.
    pub(crate) fn allow_new_loads(&self) {
        self.0.lock().unwrap().is_blocking = false;
    }

    pub(crate) fn unblock_loads(&self) {
        let mut state = self.0.lock().unwrap();
        state.is_blocking = false;
        state.release_blocked_loads();
    }

    /// Releases the currently blocked loads, and keeps blocking new ones.
    pub(crate) fn release_blocked_loads(&self) {
        self.0.lock().unwrap().release_blocked_loads();
    }

    fn handle_load(&self, node: Weak<Process>, id: &str) {
        let mut state = self.0.lock().unwrap();
        state.load_count += 1;
        let result_line = format!("{id} result {}", state.value);
        if state.is_blocking {
            state.blocked_loads.push((node, result_line));
        } else if let Some(node) = node.upgrade() {
            node.send_line(&result_line);
        }
    }

    /// Starts a node, and waits until it is connected to Redis.
    pub(crate) fn connect_node(&self, url: &str) -> Node {
        self.connect_node_with(url, &[])
    }

    pub(crate) fn connect_nodes<const N: usize>(
        &self,
        url: &str,
        settings: &[(&str, &str)],
    ) -> [Node; N] {
        let nodes = [(); N].map(|()| self.start_node(url, settings));
        nodes.iter().for_each(|node| node.wait_for_link_state("Up"));
        nodes
    }

    pub(crate) fn connect_node_with(&self, url: &str, settings: &[(&str, &str)]) -> Node {
        let [node] = self.connect_nodes(url, settings);
        node
    }

    pub(crate) fn start_node(&self, url: &str, settings: &[(&str, &str)]) -> Node {
        let mut command = Command::new(env!("CARGO_BIN_EXE_node"));
        command.env("URL", url).envs(settings.iter().copied());
        let output = Arc::<NodeOutput>::default();
        let (origin, shared_output) = (self.clone(), Arc::clone(&output));
        let process = Arc::new(Process::start(&mut command, move |line| {
            match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
                ["load", id] => origin.handle_load(shared_output.process.wait().clone(), id),
                ["reply", id, text] => {
                    let sender = shared_output.replies.lock().unwrap().remove(id).unwrap();
                    let _ = sender.send(text.to_owned());
                }
                _ => *shared_output.log.lock().unwrap() += &(line + "\n"),
            }
        }));
        output.process.get_or_init(|| Arc::downgrade(&process));
        Node { process, output }
    }
}

impl OriginState {
    fn release_blocked_loads(&mut self) {
        for (node, result_line) in self.blocked_loads.drain(..) {
            node.upgrade().inspect(|node| node.send_line(&result_line));
        }
    }
}

#[derive(Default)]
struct NodeOutput {
    process: OnceLock<Weak<Process>>,
    replies: Mutex<HashMap<String, Sender<String>>>,
    log: Mutex<String>,
}

/// A running `node` process.
pub(crate) struct Node {
    pub(crate) process: Arc<Process>,
    output: Arc<NodeOutput>,
}

pub(crate) struct PendingReply(Receiver<String>);

impl PendingReply {
    #[track_caller]
    pub(crate) fn wait(self) -> String {
        self.wait_with_timeout(TEST_TIMEOUT)
    }

    #[track_caller]
    pub(crate) fn wait_with_timeout(self, timeout: Duration) -> String {
        self.0.recv_timeout(timeout).expect("the node replies")
    }
}

impl Node {
    pub(crate) fn send_command(&self, command: &str) -> PendingReply {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let (id, (sender, receiver)) = (NEXT_ID.fetch_add(1, SeqCst), mpsc::channel());
        let mut replies = self.output.replies.lock().unwrap();
        replies.insert(id.to_string(), sender);
        drop(replies);
        self.process.send_line(&format!("{id} {command}"));
        PendingReply(receiver)
    }

    #[track_caller]
    pub(crate) fn run_command(&self, command: &str) -> String {
        self.send_command(command).wait()
    }

    /// Repeats `command` until its reply is `expected`, and returns the elapsed time.
    #[track_caller]
    pub(crate) fn wait_for_reply(&self, command: &str, expected: &str) -> Duration {
        let description = format!("`{command}` returns `{expected}`");
        wait_until(&description, || self.run_command(command) == expected)
    }

    #[track_caller]
    pub(crate) fn wait_for_link_state(&self, state: &str) {
        self.wait_for_reply("link_state", state);
    }

    pub(crate) fn get_log(&self) -> String {
        self.output.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) -> String {
        wait_until(&format!("the log contains `{text}`"), || self.get_log().contains(text));
        self.get_log()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Node log:\n{}", self.output.log.lock().unwrap());
        }
    }
}

/// Starts a server, an origin and `N` connected nodes with `settings`.
pub(crate) fn start_nodes<const N: usize>(
    settings: &[(&str, &str)],
) -> (Server, MockOrigin, [Node; N]) {
    let (server, origin) = (Server::start(), MockOrigin::new());
    let nodes = origin.connect_nodes(&server.get_url(), settings);
    (server, origin, nodes)
}

/// Returns the ACL rule in `docs/redis.md` as a configuration line for the user `test`.
pub(crate) fn get_documented_acl_rule() -> String {
    let documentation = include_str!("../../../../docs/redis.md");
    let rule = documentation.lines().find_map(|line| line.strip_prefix("ACL SETUSER "));
    format!("user {}", rule.unwrap().replace("shop", "test"))
}

/// Returns the Redis keys of all cache entries.
pub(crate) fn list_entry_keys(server: &Server) -> Vec<String> {
    let mut keys: Vec<String> = server.run_command("KEYS test:*");
    keys.retain(|key| !key.ends_with(":all") && !key.contains("#tag") && !key.contains('{'));
    keys
}

/// Waits until no entry has a lease, so that every store has finished.
#[track_caller]
pub(crate) fn wait_for_stores(server: &Server) {
    wait_until("the leases are released", || count_entries_with_field(server, "lease:1") == 0);
}

/// Counts the entries whose hash contains `field`.
pub(crate) fn count_entries_with_field(server: &Server, field: &str) -> usize {
    let has_field = |key: &&String| server.run_command(&format!("HEXISTS {key} {field}"));
    list_entry_keys(server).iter().filter(has_field).count()
}

/// Waits until Redis has `value_count` values and no lease. A caller returns before its value is stored.
#[track_caller]
pub(crate) fn wait_for_stored_values(server: &Server, value_count: usize) {
    wait_until("the values are stored", || {
        count_entries_with_field(server, "lease:1") == 0
            && count_entries_with_field(server, "value:1") == value_count
    });
}

/// Checks that two nodes share one load of a new key, and its invalidation.
#[track_caller]
pub(crate) fn assert_cache_is_shared(origin: &MockOrigin, a: &Node, b: &Node) {
    static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
    let key = format!("shared-{}", NEXT_ID.fetch_add(1, SeqCst));
    let (get, initial_load_count) = (format!("get plain {key}"), origin.get_load_count());
    origin.set_value("first");
    assert_eq!([a.run_command(&get), b.run_command(&get)], ["first", "first"]);
    assert_eq!(origin.get_load_count(), initial_load_count + 1);
    origin.set_value("second");
    assert_eq!(a.run_command(&format!("invalidate plain {key}")), "delivered");
    b.wait_for_reply(&get, "second");
}

/// Repeatedly invalidates a key while every node reads it. A value that survived an invalidation would
/// stay for its TTL, which exceeds `TEST_TIMEOUT`.
pub(crate) fn assert_invalidations_supersede_loads(origin: &MockOrigin, nodes: &[Node; 3]) {
    const GET: &str = "get tagged raced";
    let invalidations =
        ["invalidate tagged raced", "invalidate_tag tag-raced", "invalidate_all tagged"];
    for round in 0..300 {
        let (writer, value) = (&nodes[round % 3], round.to_string());
        // The expiry starts loads for the invalidation to race with.
        writer.run_command("unawaited expire tagged raced");
        let mut reads = Vec::from_iter(nodes.iter().map(|node| node.send_command(GET)));
        std::thread::sleep(Duration::from_micros(round as u64 % 20 * 100));
        origin.set_value(&value);
        writer.run_command(&format!("unawaited {}", invalidations[round / 3 % 3]));
        reads.extend(nodes.iter().map(|node| node.send_command(GET)));
        assert_eq!(writer.run_command(GET), value);
        reads.into_iter().for_each(|read| drop(read.wait()));
        nodes.iter().for_each(|node| _ = node.wait_for_reply(GET, &value));
    }
}

/// Kills `server`, and checks that calls succeed and that an invalidation during the failover is not lost.
pub(crate) fn assert_failover(server: &mut Server, origin: &MockOrigin, a: &Node, b: &Node) {
    origin.set_value("before");
    assert_eq!([a.run_command("get tagged k"), b.run_command("get tagged k")], ["before"; 2]);
    server.kill();
    origin.set_value("after");
    a.run_command("unawaited invalidate tagged k");
    assert_eq!(a.run_command("get tagged k"), "after");
    for node in [a, b] {
        node.wait_for_log("Redis is unavailable");
        node.wait_for_link_state("Up");
    }
    b.wait_for_reply("get tagged k", "after");
    assert_cache_is_shared(origin, a, b);
}

/// Checks that `node` still has the value `expected` of `plain retained` once a resynchronisation
/// would have ended.
#[track_caller]
pub(crate) fn assert_memory_is_retained(node: &Node, expected: &str) {
    sleep_ms(3_500);
    assert_eq!(node.run_command("peek plain retained"), expected);
}
