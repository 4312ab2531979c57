//! The attribute's options, across processes.

use stampede_cached_redis_tests::wait_until;

use crate::harness::{
    Node, count_entries_with_field, sleep_ms, start_nodes, wait_for_stored_values, wait_for_stores,
};

const SHORT_TTL: [(&str, &str); 1] = [("TTL", "3000")];

fn run_on_all_nodes<const N: usize>(nodes: &[Node; N], command: &str) -> [String; N] {
    let replies = nodes.each_ref().map(|node| node.send_command(command));
    replies.map(|reply| reply.wait())
}

#[test]
fn swr_loads_hot_key_once_per_ttl_without_blocking() {
    let (_server, origin, nodes) = start_nodes::<20>(&[("TTL", "6000")]);
    assert_eq!(run_on_all_nodes(&nodes, "concurrent get swr k"), ["v1"; 20]);
    origin.set_value("v2");
    origin.block_loads();
    sleep_ms(6_100);
    // Loads are blocked, so a caller that waited would never reply.
    assert_eq!(run_on_all_nodes(&nodes, "concurrent get swr k"), ["v1"; 20]);
    origin.wait_for_loads(2);
    origin.unblock_loads();
    wait_until("all nodes have the new value", || {
        run_on_all_nodes(&nodes, "get swr k") == ["v2"; 20]
    });
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn early_refresh_runs_on_one_node() {
    let (_server, origin, nodes) = start_nodes::<3>(&[("TTL", "10000")]);
    run_on_all_nodes(&nodes, "get early k");
    origin.set_value("v2");
    origin.block_loads();
    sleep_ms(5_100);
    assert_eq!(run_on_all_nodes(&nodes, "concurrent get early k"), ["v1"; 3]);
    origin.wait_for_loads(2);
    origin.unblock_loads();
    wait_until("all nodes have the new value", || {
        run_on_all_nodes(&nodes, "get early k") == ["v2"; 3]
    });
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn refresh_ahead_runs_on_one_node_and_updates_all() {
    let (_server, origin, nodes) = start_nodes::<3>(&[("TTL", "5000")]);
    run_on_all_nodes(&nodes, "get ahead k");
    origin.set_value("v2");
    wait_until("all nodes have the new value", || {
        run_on_all_nodes(&nodes, "peek ahead k") == ["v2"; 3]
    });
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn swr_serves_and_refreshes_stale_remote_value() {
    let (_server, origin, [a, b, c]) = start_nodes(&SHORT_TTL);
    a.run_command("get swr k");
    origin.set_value("v2");
    origin.block_loads();
    sleep_ms(3_100);
    assert_eq!(b.run_command("concurrent get swr k"), "v1");
    origin.wait_for_loads(2);
    assert_eq!(c.run_command("concurrent get swr k"), "v1");
    origin.unblock_loads();
    c.wait_for_reply("get swr k", "v2");
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn stale_if_error_falls_back_to_stale_remote_value() {
    let (_server, origin, [a, b, c]) = start_nodes(&SHORT_TTL);
    a.run_command("get resilient k");
    sleep_ms(3_100);
    origin.set_value("fail");
    assert_eq!(b.run_command("get resilient k"), "v1");
    assert_eq!(origin.get_load_count(), 2);
    origin.set_value("v2");
    assert_eq!(c.run_command("get resilient k"), "v2");
}

#[test]
fn negative_entry_is_shared_by_all_nodes() {
    let (_server, origin, nodes) = start_nodes::<2>(&[]);
    origin.set_value("none");
    assert_eq!(nodes.each_ref().map(|node| node.run_command("get negative k")), ["none"; 2]);
    origin.set_value("missing");
    assert_eq!(nodes.each_ref().map(|node| node.run_command("get row k")), ["Missing"; 2]);
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn not_found_without_negative_reaches_only_lease_waiters() {
    let (_server, origin, [a, b, c]) = start_nodes(&[]);
    origin.set_value("none");
    origin.block_loads();
    let lease_holder = a.send_command("get plain k");
    origin.wait_for_loads(1);
    let lease_waiter = b.send_command("get plain k");
    b.wait_for_reply("stat plain lease_waits", "1");
    origin.set_value("v2");
    origin.unblock_loads();
    assert_eq!([lease_holder.wait(), lease_waiter.wait()], ["none", "none"]);
    assert_eq!(c.run_command("get plain k"), "v2");
}

#[test]
fn not_found_removes_older_value_from_redis() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command("get resilient k");
    wait_for_stored_values(&server, 1);
    origin.set_value("none");
    assert_eq!(a.run_command("refresh get resilient k"), "none");
    origin.set_value("fail");
    wait_for_stored_values(&server, 1);
    assert_eq!(b.run_command("get resilient k"), "the origin failed");
}

#[test]
fn error_is_not_stored_in_redis() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    origin.set_value("fail");
    assert_eq!(a.run_command("get negative k"), "the origin failed");
    origin.set_value("v2");
    assert_eq!(count_entries_with_field(&server, "value:1"), 0);
    assert_eq!(b.run_command("get negative k"), "v2");
}

#[test]
fn inline_functions_share_one_load() {
    let (_server, origin, nodes) = start_nodes::<3>(&[]);
    assert_eq!(run_on_all_nodes(&nodes, "concurrent get inline k"), ["v1"; 3]);
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn inline_lease_waiter_serves_stale_without_waiting() {
    let (_server, origin, [a, b, c]) = start_nodes(&SHORT_TTL);
    assert_eq!([a.run_command("get inline k"), b.run_command("get inline k")], ["v1"; 2]);
    origin.set_value("v2");
    origin.block_loads();
    sleep_ms(3_100);
    let refresher = a.send_command("get inline k");
    origin.wait_for_loads(2);
    assert_eq!([b.run_command("get inline k"), c.run_command("get inline k")], ["v1"; 2]);
    origin.unblock_loads();
    assert_eq!(refresher.wait(), "v2");
    b.wait_for_reply("get inline k", "v2");
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn insert_has_one_jittered_ttl_in_memory_and_redis() {
    let (_server, _origin, [a, b]) = start_nodes(&[("TTL", "3600000")]);
    a.run_command("get jittered other");
    for key in 0..5 {
        assert_eq!(a.run_command(&format!("insert jittered {key} v9")), "delivered");
        let read_fresh_ms = |node: &Node| {
            node.run_command(&format!("fresh_for get jittered {key}")).parse::<u64>().unwrap()
        };
        // The insert's message can supersede the first read.
        wait_until("the value is copied", || read_fresh_ms(&b) > 0);
        let [local_ms, remote_ms] = [&a, &b].map(read_fresh_ms);
        assert!(local_ms.abs_diff(remote_ms) < 10_000, "{local_ms} and {remote_ms}");
    }
}

#[test]
fn option_closure_panic_on_remote_hit_counts_as_panic() {
    let (server, origin, [a]) = start_nodes(&[]);
    a.run_command("get unweighable k");
    wait_for_stored_values(&server, 1);
    let b = origin.connect_node_with(&server.get_url(), &[("WEIGHT_PANICS", "1")]);
    assert_eq!(b.run_command("get unweighable k"), "panic");
    let outcomes = b.run_command("load_outcomes unweighable");
    assert!(outcomes.contains("panic: 1") && outcomes.contains("dropped: 0"), "{outcomes}");
}

#[test]
fn previous_value_survives_remote_expiry_but_not_remote_invalidation() {
    let (server, _origin, [a, b]) = start_nodes(&[]);
    assert_eq!(a.run_command("get history k"), "v1");
    for (write, expected) in [
        ("get history_expire k", "v1v1"),
        ("get history_invalidate k", "v1"),
        ("expire_tag history-k", "v1v1"),
        ("invalidate_tag history-k", "v1"),
    ] {
        wait_for_stores(&server);
        b.run_command(write);
        a.wait_for_reply("get history_peek k", "None");
        assert_eq!(a.run_command("get history k"), expected, "after {write}");
    }
}

#[test]
fn listener_reports_remote_invalidation_once_in_each_process() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command("get history k");
    wait_for_stores(&server);
    assert_eq!((b.run_command("get history k").as_str(), origin.get_load_count()), ("v1", 1));
    b.run_command("get history_invalidate k");
    for node in [&a, &b] {
        node.wait_for_reply("get history_removals all", "v1:Invalidated");
    }
}
