//! One node is partitioned from Redis while the others stay connected.

use std::time::{Duration, Instant};

use stampede_cached_redis_tests::{BURST_TIMEOUT, Fault, Proxy, Server};

use crate::harness::{MockOrigin, Node, list_entry_keys, sleep_ms, wait_for_stored_values};

const GET: &str = "get tagged k";

/// No entry expires and no request times out, however slowly a test runs.
const LONG_TIMEOUTS: &[(&str, &str)] = &[("DEADLINE", "600000"), ("TTL", "3600000")];

/// Like [`start_proxied_nodes_with`], with a deadline that detects dropped traffic in two seconds.
fn start_proxied_nodes() -> (Server, Proxy, MockOrigin, Node, Node) {
    start_proxied_nodes_with(&[("DEADLINE", "2000")], &[])
}

/// Starts a node behind a proxy and a directly connected node, both with `v1` in memory. The origin has `v2`.
fn start_proxied_nodes_with(
    proxied_settings: &[(&str, &str)],
    healthy_settings: &[(&str, &str)],
) -> (Server, Proxy, MockOrigin, Node, Node) {
    let (server, origin) = (Server::start(), MockOrigin::new());
    let proxy = Proxy::start(&server);
    let proxied = origin.connect_node_with(&proxy.get_url(), proxied_settings);
    let healthy = origin.connect_node_with(&server.get_url(), healthy_settings);
    assert_eq!([proxied.run_command(GET), healthy.run_command(GET)], ["v1", "v1"]);
    wait_for_stored_values(&server, 1);
    origin.set_value("v2");
    (server, proxy, origin, proxied, healthy)
}

#[test]
fn reconnection_removes_value_whose_invalidation_was_missed() {
    for fault in [Fault::Disconnect, Fault::DropAllTraffic, Fault::DropPubSubTraffic] {
        let (_server, proxy, _origin, proxied, healthy) = start_proxied_nodes();
        proxy.set_fault(fault);
        assert_eq!(healthy.run_command("invalidate tagged k"), "delivered");
        proxied.wait_for_link_state("Down");
        assert_eq!(proxied.run_command(GET), "v1");
        proxy.set_fault(Fault::None);
        proxied.wait_for_link_state("Up");
        assert!(proxied.wait_for_reply(GET, "v2").as_secs() < 5);
    }
}

/// A unit test of `invalidate_gradually` checks the distribution within the window, on a paused clock.
#[test]
fn reconnection_invalidates_entries_gradually_and_rereads_redis() {
    let (server, proxy, origin, proxied, _healthy) = start_proxied_nodes_with(LONG_TIMEOUTS, &[]);
    let get_all_keys =
        || Vec::from_fn(50, |index| proxied.run_command(&format!("get plain {index}")));
    get_all_keys();
    wait_for_stored_values(&server, 51);
    proxy.set_fault(Fault::Disconnect);
    proxied.wait_for_link_state("Down");
    let reconnected_at = Instant::now();
    proxy.set_fault(Fault::None);
    for index in 0..50 {
        proxied.wait_for_reply(&format!("peek plain {index}"), "absent");
    }
    // The last of 50 entries is due in the last fiftieth of 2.5 s.
    assert!(reconnected_at.elapsed() >= Duration::from_millis(2_450));
    origin.set_value("v3");
    assert_eq!(get_all_keys(), ["v2"; 50]);
    assert_eq!(origin.get_load_count(), 51);
}

#[test]
fn reconnection_invalidates_load_started_during_partition() {
    let (_server, proxy, origin, proxied, healthy) = start_proxied_nodes();
    proxy.set_fault(Fault::Disconnect);
    proxied.wait_for_link_state("Down");
    origin.block_loads();
    let spanning_call = proxied.send_command("get plain k");
    origin.wait_for_loads(2);
    origin.set_value("v3");
    healthy.run_command("invalidate plain k");
    proxy.set_fault(Fault::None);
    proxied.wait_for_reply("peek tagged k", "absent");
    sleep_ms(3_000);
    origin.unblock_loads();
    assert_eq!(spanning_call.wait(), "v2");
    assert!(proxied.wait_for_reply("get plain k", "v3").as_secs() < 10);
}

#[test]
fn invalidation_during_partition_applies_locally_and_is_replayed() {
    for write_command in ["invalidate tagged k", "invalidate_all tagged", "invalidate_tag tag-k"] {
        let (_server, proxy, _origin, proxied, healthy) = start_proxied_nodes();
        proxy.set_fault(Fault::Disconnect);
        assert_eq!(proxied.run_command(write_command), "undelivered");
        assert_eq!(proxied.run_command("peek tagged k"), "absent");
        assert_eq!(healthy.run_command(GET), "v1");
        proxy.set_fault(Fault::None);
        proxied.wait_for_link_state("Up");
        assert_eq!(proxied.run_command(GET), "v2");
        healthy.wait_for_reply("peek tagged k", "absent");
        // If the message preceded the delete, this call could read the old value from Redis.
        assert_eq!(healthy.run_command(GET), "v2", "{write_command}");
    }
}

#[test]
fn insert_during_partition_is_replayed_as_delete() {
    let (_server, proxy, _origin, proxied, healthy) = start_proxied_nodes();
    // `peek` finds nothing before the function's first call.
    healthy.run_command("get plain other");
    proxy.set_fault(Fault::DropAllTraffic);
    assert_eq!(proxied.run_command("insert plain k older"), "undelivered");
    assert_eq!(healthy.run_command("insert plain k newer"), "delivered");
    proxy.set_fault(Fault::None);
    healthy.wait_for_reply("peek plain k", "absent");
    assert_eq!(healthy.run_command("get plain k"), "v2");
}

#[test]
fn outbox_overflow_invalidates_whole_cache() {
    let (server, proxy, _origin, proxied, healthy) =
        start_proxied_nodes_with(LONG_TIMEOUTS, LONG_TIMEOUTS);
    healthy.run_command("get plain k");
    wait_for_stored_values(&server, 2);
    proxy.set_fault(Fault::Disconnect);
    proxied.wait_for_link_state("Down");
    proxied.send_command("invalidate_many tagged").wait_with_timeout(BURST_TIMEOUT);
    server.run_command::<()>("CONFIG RESETSTAT");
    proxy.set_fault(Fault::None);
    healthy.wait_for_reply(GET, "v2");
    assert_eq!(healthy.run_command("peek plain k"), "v2");
    assert_eq!(server.get_call_count("eval"), 1, "one script publishes one invalidation");
}

#[test]
fn acknowledged_invalidation_lost_by_redis_is_replayed() {
    let (mut server, _proxy, origin, _proxied, healthy) = start_proxied_nodes();
    server.run_command::<()>("SAVE");
    assert_eq!(healthy.run_command("invalidate tagged k"), "delivered");
    server.kill();
    healthy.wait_for_link_state("Down");
    server.restart();
    healthy.wait_for_link_state("Up");
    assert_eq!(origin.connect_node(&server.get_url()).run_command(GET), "v2");
}

#[test]
fn replay_during_session_removes_value_that_writer_read_back() {
    let (server, origin) =
        (Server::start_with_config("enable-debug-command yes"), MockOrigin::new());
    let a = origin.connect_node_with(&server.get_url(), LONG_TIMEOUTS);
    a.run_command("get plain k");
    wait_for_stored_values(&server, 1);
    let key = list_entry_keys(&server).remove(0);
    server.run_command::<()>(&format!("COPY {key} backup"));
    origin.set_value("v2");
    assert_eq!(a.run_command("invalidate plain k"), "delivered");

    // A Cluster redirects a read to a new primary that lacks the write before the node detects the failover.
    server.run_command::<()>(&format!("RENAME backup {key}"));
    assert_eq!(a.run_command("get plain k"), "v1");
    server.run_command::<()>("DEBUG CHANGE-REPL-ID");
    a.wait_for_reply("get plain k", "v2");
}
