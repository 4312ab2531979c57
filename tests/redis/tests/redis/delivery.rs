//! An invalidation is delivered before `install`, at exit and in a burst.

use std::time::{Duration, Instant};

use stampede_cached_redis_tests::{BURST_TIMEOUT, Fault, Proxy, Server};

use crate::harness::{MockOrigin, start_nodes, wait_for_stored_values};

const GET: &str = "get tagged k";

#[test]
fn write_before_install_is_delivered_after_it() {
    for write_command in [
        "invalidate tagged k",
        "invalidate_all tagged",
        "invalidate_tag tag-k",
        "insert tagged k v9",
    ] {
        let (server, origin, [a]) = start_nodes(&[]);
        a.run_command(GET);
        origin.set_value("v2");
        let b = origin.start_node(&server.get_url(), &[("LATE_INSTALL", "1")]);
        assert_eq!(b.run_command(write_command), "delivered");
        assert_eq!(b.run_command("install"), "installed");
        a.wait_for_reply(GET, "v2");
    }
}

#[test]
fn unawaited_invalidation_is_flushed_at_exit() {
    let (server, origin, [a]) = start_nodes(&[]);
    let proxy = Proxy::start(&server);
    proxy.set_fault(Fault::DelayReplies(Duration::from_millis(10)));
    a.run_command(GET);
    for exit_kind in ["return_after", "exit_after"] {
        wait_for_stored_values(&server, 1);
        origin.set_value(exit_kind);
        let short_lived = origin.start_node(&proxy.get_url(), &[]);
        short_lived.send_command(&format!("{exit_kind} invalidate tagged k"));
        assert!(short_lived.process.wait_for_exit());
        a.wait_for_reply(GET, exit_kind);
    }
}

#[test]
fn exit_without_redis_takes_one_second_and_logs_lost_invalidation() {
    let (mut server, _origin, [a]) = start_nodes(&[]);
    server.kill();
    a.wait_for_link_state("Down");
    let started_at = Instant::now();
    a.send_command("return_after invalidate tagged k");
    assert!(a.process.wait_for_exit());
    assert!(started_at.elapsed() < Duration::from_secs(3));
    a.wait_for_log("exits with invalidations that Redis has not confirmed");
}

#[test]
fn burst_of_invalidations_is_delivered_key_by_key() {
    // Neither the server nor a node closes a connection if the subscriber gets little CPU time.
    let server = Server::start_with_config("client-output-buffer-limit pubsub 0 0 0");
    let [a, b] = MockOrigin::new().connect_nodes(&server.get_url(), &[("DEADLINE", "600000")]);
    assert_eq!(b.run_command("get_numbers 10"), "10 loads");
    wait_for_stored_values(&server, 10);
    let burst = a.send_command("invalidate_numbers 5 200005");
    assert_eq!(burst.wait_with_timeout(BURST_TIMEOUT), "0 errors");
    assert_eq!(a.run_command("get_numbers 10"), "5 loads");
    assert!(!b.get_log().contains("unavailable"), "{}", b.get_log());
}
