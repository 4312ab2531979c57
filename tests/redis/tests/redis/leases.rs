//! Leases limit a key to one load across all processes, including when the lease holder fails.

use stampede_cached_redis_tests::wait_until;

use crate::harness::{
    Node, count_entries_with_field, list_entry_keys, sleep_ms, start_nodes, wait_for_stored_values,
};

const GET: &str = "get plain k";

fn wait_for_lease_waiters(nodes: &[Node]) {
    for node in nodes {
        node.wait_for_reply("stat plain lease_waits", "1");
    }
}

#[test]
fn concurrent_callers_in_twenty_processes_share_one_load() {
    let (_server, origin, nodes) = start_nodes::<20>(&[]);
    origin.block_loads();
    let replies = nodes.each_ref().map(|node| node.send_command("concurrent get plain k"));
    let is_waiting = |node: &&Node| node.run_command("stat plain lease_waits") == "1";
    wait_until("all nodes but one wait for the lease", || {
        nodes.iter().filter(is_waiting).count() == 19
    });
    origin.unblock_loads();
    assert_eq!(replies.map(|reply| reply.wait()), ["v1"; 20]);
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn remote_hit_runs_no_script() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command(GET);
    wait_for_stored_values(&server, 1);
    server.run_command::<()>("CONFIG RESETSTAT");
    assert_eq!([b.run_command(GET), b.run_command(GET)], ["v1", "v1"]);
    assert_eq!(
        ["hmget", "get", "evalsha", "eval"].map(|name| server.get_call_count(name)),
        [1, 1, 0, 0]
    );
    assert_eq!(origin.get_load_count(), 1);
    assert_eq!(a.run_command("stat plain misses"), "1");
    assert_eq!(b.run_command("stat plain hits"), "1");
}

#[test]
fn store_publishes_wakeup_to_lease_waiters() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    let mut subscriber = server.connect().unwrap();
    let mut subscriber = subscriber.as_pubsub();
    subscriber.subscribe("test:changes").unwrap();
    subscriber.set_read_timeout(Some(stampede_cached_redis_tests::TEST_TIMEOUT)).unwrap();
    origin.block_loads();
    let _lease_holder = a.send_command(GET);
    origin.wait_for_loads(1);
    let lease_waiter = b.send_command(GET);
    b.wait_for_reply("stat plain lease_waits", "1");
    origin.unblock_loads();
    let message: String = subscriber.get_message().unwrap().get_payload().unwrap();
    assert!(message.contains(" wake plain:"), "{message}");
    assert_eq!(lease_waiter.wait(), "v1");
}

#[test]
fn lease_is_renewed_during_long_load() {
    let (_server, origin, [a, b]) = start_nodes(&[("LEASE", "3000")]);
    origin.block_loads();
    let lease_holder = a.send_command(GET);
    origin.wait_for_loads(1);
    let lease_waiter = b.send_command(GET);
    sleep_ms(7_000);
    origin.unblock_loads();
    assert_eq!([lease_holder.wait(), lease_waiter.wait()], ["v1", "v1"]);
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn lease_is_released_for_every_load_outcome() {
    let (server, origin, [a]) = start_nodes(&[]);
    for (load_count, outcome) in (1..).zip(["v1", "none", "fail", "panic", "huge", "unencodable"]) {
        origin.set_value(outcome);
        origin.block_loads();
        let reply = a.send_command(&format!("get plain {outcome}"));
        origin.wait_for_loads(load_count);
        assert_eq!(count_entries_with_field(&server, "lease:1"), 1);
        origin.unblock_loads();
        assert!(reply.wait().contains(outcome));
        wait_until(outcome, || count_entries_with_field(&server, "lease:1") == 0);
    }
}

#[test]
fn killed_lease_holder_is_replaced_by_one_waiter() {
    let (_server, origin, [lease_holder, peers @ ..]) = start_nodes::<6>(&[("LEASE", "3000")]);
    origin.block_loads();
    lease_holder.send_command(GET);
    origin.wait_for_loads(1);
    let replies = peers.each_ref().map(|peer| peer.send_command(GET));
    wait_for_lease_waiters(&peers);
    origin.allow_new_loads();
    lease_holder.process.kill();
    assert_eq!(replies.map(|reply| reply.wait()), ["v1"; 5]);
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn failed_lease_holder_is_replaced_by_one_waiter() {
    let (_server, origin, [lease_holder, peers @ ..]) = start_nodes::<4>(&[]);
    origin.set_value("fail");
    origin.block_loads();
    let failed_call = lease_holder.send_command(GET);
    origin.wait_for_loads(1);
    let replies = peers.each_ref().map(|peer| peer.send_command(GET));
    wait_for_lease_waiters(&peers);
    origin.set_value("v2");
    origin.unblock_loads();
    assert_eq!(failed_call.wait(), "the origin failed");
    assert_eq!(replies.map(|reply| reply.wait()), ["v2"; 3]);
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn expired_lease_holder_does_not_overwrite_newer_value() {
    let (server, origin, [a, peers @ ..]) = start_nodes::<6>(&[("LEASE", "3000")]);
    origin.block_loads();
    let late_call = a.send_command(GET);
    origin.wait_for_loads(1);
    a.process.send_signal("STOP");
    origin.set_value("v2");
    origin.allow_new_loads();
    let replies = peers.each_ref().map(|peer| peer.send_command(GET));
    assert_eq!(replies.map(|reply| reply.wait()), ["v2"; 5]);
    wait_for_stored_values(&server, 1);

    a.process.send_signal("CONT");
    origin.unblock_loads();
    assert_eq!(late_call.wait(), "v1");
    a.wait_for_reply(GET, "v2");
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn expired_lease_holder_does_not_release_newer_lease() {
    let (server, origin, [a, b]) = start_nodes(&[("LEASE", "3000")]);
    origin.set_value("fail");
    origin.block_loads();
    let late_call = a.send_command(GET);
    origin.wait_for_loads(1);
    a.process.send_signal("STOP");
    origin.unblock_loads();
    origin.set_value("v2");
    origin.block_loads();
    let new_holder = b.send_command(GET);
    origin.wait_for_loads(2);

    a.process.send_signal("CONT");
    assert_eq!(late_call.wait(), "the origin failed");
    let retry = a.send_command(GET);
    a.wait_for_reply("stat plain lease_waits", "1");
    sleep_ms(300);
    assert_eq!(count_entries_with_field(&server, "lease:1"), 1);
    origin.unblock_loads();
    assert_eq!([new_holder.wait(), retry.wait()], ["v2", "v2"]);
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn lease_waiter_loads_after_holder_exceeds_timeout() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    origin.block_loads();
    a.send_command("get timed k");
    origin.wait_for_loads(1);
    a.process.send_signal("STOP");
    origin.allow_new_loads();
    assert_eq!(b.run_command("get timed k"), "v1");
    assert_eq!(list_entry_keys(&server).len(), 1);
}

#[test]
fn redis_keys_have_ttl_and_omit_arguments_and_tags() {
    let (server, origin, [a]) = start_nodes(&[("TTL", "9000000000000000000")]);
    a.run_command("get tagged secret");
    a.run_command("insert plain secret v1");
    origin.block_loads();
    a.send_command("get plain secret-loading");
    origin.wait_for_loads(2);
    let keys: Vec<String> = server.run_command("KEYS *");
    assert_eq!(keys.len(), 8, "{keys:?}");
    for key in keys {
        assert!(key.starts_with("test:") && !key.contains("secret"), "{key}");
        assert!(server.run_command::<i64>(&format!("PTTL {key}")) > 0, "{key}");
    }
}

#[test]
fn invalidation_during_load_causes_one_more_load() {
    let (_server, origin, nodes) = start_nodes::<6>(&[]);
    origin.block_loads();
    let lease_holder = nodes[0].send_command(GET);
    origin.wait_for_loads(1);
    let lease_waiters = Vec::from_iter(nodes[1..].iter().map(|node| node.send_command(GET)));
    wait_for_lease_waiters(&nodes[1..]);
    origin.set_value("v2");
    nodes[0].run_command("invalidate plain k");
    origin.wait_for_loads(2);
    origin.unblock_loads();
    assert_eq!(lease_holder.wait(), "v1");
    assert!(lease_waiters.into_iter().all(|reply| reply.wait() == "v2"));
    assert!(nodes.iter().all(|node| node.run_command(GET) == "v2"));
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn lease_waiters_stop_waiting_after_repeated_failures() {
    let (_server, origin, nodes) = start_nodes::<10>(&[]);
    origin.set_value("fail");
    origin.block_loads();
    let _replies = nodes.each_ref().map(|node| node.send_command(GET));
    let mut round_count = 0;
    while origin.get_load_count() < nodes.len() {
        let initial_load_count = origin.get_load_count();
        origin.release_blocked_loads();
        origin.wait_for_loads(initial_load_count + 1);
        sleep_ms(500);
        round_count += 1;
    }
    assert!(round_count < 8, "{round_count} rounds");
}

#[test]
fn hedged_load_does_not_wait_for_lease_of_stalled_load() {
    let (_server, origin, [a]) = start_nodes(&[]);
    origin.block_loads();
    let first = a.send_command(GET);
    origin.wait_for_loads(1);
    origin.set_value("v2");
    origin.allow_new_loads();
    let second = a.send_command(GET);
    // The stall timeout is 30 s.
    sleep_ms(25_000);
    assert_eq!([second.wait(), first.wait()], ["v2", "v2"]);
}

#[test]
fn lease_waiter_holds_no_origin_permit() {
    let (_server, origin, [a, b]) = start_nodes(&[]);
    origin.block_loads();
    a.send_command("get limited k");
    origin.wait_for_loads(1);
    b.send_command("get limited k");
    b.wait_for_reply("stat limited lease_waits", "1");
    origin.allow_new_loads();
    assert_eq!(b.run_command("get limited other"), "v1");
}
