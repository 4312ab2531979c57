//! A Redis failure never fails a call, and recovery is automatic.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use stampede_cached_redis_tests::{Fault, Proxy, Server, wait_until};

use crate::harness::{
    MockOrigin, assert_cache_is_shared, assert_memory_is_retained, count_entries_with_field,
    sleep_ms, start_nodes, wait_for_stored_values,
};

#[test]
fn startup_without_redis_does_not_block_calls_and_connects_later() {
    let (mut server, origin) = (Server::start(), MockOrigin::new());
    server.kill();
    let [a, b] = [(); 2].map(|()| origin.start_node(&server.get_url(), &[("DEADLINE", "60000")]));
    assert_eq!(a.run_command("concurrent concurrent get plain k"), "v1");
    assert_eq!(origin.get_load_count(), 1);
    assert_eq!(a.run_command("stat plain link"), "Down");
    server.restart();
    a.wait_for_link_state("Up");
    b.wait_for_link_state("Up");
    assert_cache_is_shared(&origin, &a, &b);
}

#[test]
fn first_call_after_install_waits_for_connection() {
    let (server, origin, [a]) = start_nodes(&[]);
    a.run_command("get plain k");
    wait_for_stored_values(&server, 1);
    let proxy = Proxy::start(&server);
    proxy.set_fault(Fault::DelayReplies(Duration::from_millis(100)));
    origin.set_value("v2");
    assert_eq!(origin.start_node(&proxy.get_url(), &[]).run_command("get plain k"), "v1");
}

#[test]
fn unresponsive_redis_delays_only_first_miss() {
    for fails_at_startup in [true, false] {
        let (server, origin) = (Server::start(), MockOrigin::new());
        let proxy = Proxy::start(&server);
        proxy.set_fault([Fault::None, Fault::DropAllTraffic][usize::from(fails_at_startup)]);
        let a = origin.start_node(&proxy.get_url(), &[("DEADLINE", "3000")]);
        a.wait_for_link_state(["Up", "Connecting"][usize::from(fails_at_startup)]);
        proxy.set_fault(Fault::DropAllTraffic);
        let measure_millis = |command: &str| a.run_command(command).parse::<u64>().unwrap();
        assert!(measure_millis("timed concurrent concurrent get plain k") < 5_900);
        assert_eq!(origin.get_load_count(), 1);
        assert!(measure_millis("timed get plain other") < 2_900);
        assert_eq!(a.run_command("stat plain errors"), "1");
    }
}

#[test]
fn slow_redis_is_skipped_until_latency_recovers() {
    let (server, origin) = (Server::start(), MockOrigin::new());
    let proxy = Proxy::start(&server);
    let a = origin.connect_node_with(&proxy.get_url(), &[("DEADLINE", "200")]);
    a.run_command("get plain loads-the-script");
    proxy.set_fault(Fault::DelayReplies(Duration::from_millis(300)));
    assert_eq!(a.run_command("get plain k"), "v1");
    sleep_ms(1_500);
    assert_ne!(a.run_command("link_state"), "Up");
    assert_eq!(a.run_command("invalidate plain k"), "undelivered");
    proxy.set_fault(Fault::None);
    a.wait_for_link_state("Up");
}

#[test]
fn lease_acquired_after_deadline_is_released() {
    let (server, origin) = (Server::start(), MockOrigin::new());
    let proxy = Proxy::start(&server);
    let a = origin.connect_node_with(&proxy.get_url(), &[("DEADLINE", "1000")]);
    a.run_command("get plain loads-the-script");
    wait_for_stored_values(&server, 1);
    server.run_command::<()>("CONFIG RESETSTAT");
    proxy.set_fault(Fault::BlockReplies);
    // A `refresh` requests the lease without reading first.
    assert_eq!(a.run_command("refresh get plain k"), "v1");
    assert!(
        server.run_command::<String>("INFO commandstats").contains("cmdstat_hset"),
        "no lease was acquired"
    );
    wait_until("the lease is released", || count_entries_with_field(&server, "lease:1") == 0);
    proxy.set_fault(Fault::None);
}

#[test]
fn redis_restart_under_load_fails_no_call_and_sharing_resumes() {
    let (mut server, origin, nodes) = start_nodes::<3>(&[]);
    let is_running = AtomicBool::new(true);
    std::thread::scope(|scope| {
        for node in &nodes {
            scope.spawn(|| {
                for index in (0..3_000).take_while(|_| is_running.load(SeqCst)) {
                    assert_eq!(node.run_command(&format!("concurrent get plain {index}")), "v1");
                    sleep_ms(5);
                }
            });
        }
        sleep_ms(500);
        server.kill();
        nodes.iter().for_each(|node| node.wait_for_link_state("Down"));
        sleep_ms(1_000);
        server.restart();
        let are_all_connected = || nodes.iter().all(|node| node.run_command("link_state") == "Up");
        assert!(wait_until("all nodes reconnect", are_all_connected).as_secs() < 10);
        is_running.store(false, SeqCst);
    });
    assert_cache_is_shared(&origin, &nodes[0], &nodes[1]);
}

#[test]
fn sharing_survives_flushes_and_idle_timeout() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    for command in ["SCRIPT FLUSH", "FLUSHALL", "CONFIG SET timeout 2"] {
        assert_cache_is_shared(&origin, &a, &b);
        server.run_command::<()>(command);
    }
    sleep_ms(3_500);
    assert_cache_is_shared(&origin, &a, &b);
    assert_eq!(a.run_command("stat plain errors"), "0");
}

#[test]
fn closed_connection_is_replaced() {
    for client_type in ["normal", "pubsub"] {
        let (server, origin, [a, b]) = start_nodes(&[]);
        server.run_command::<()>(&format!("CLIENT KILL TYPE {client_type}"));
        for node in [&a, &b] {
            node.wait_for_log("Redis is unavailable");
            node.wait_for_link_state("Up");
        }
        assert_cache_is_shared(&origin, &a, &b);
    }
}

#[test]
fn redis_at_maxmemory_serves_reads_and_accepts_invalidations() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command("get plain k");
    wait_for_stored_values(&server, 1);
    origin.set_value("v2");
    server.run_command::<()>("CONFIG SET maxmemory 1");
    assert_eq!(b.run_command("get plain k"), "v1");
    assert_eq!(b.run_command("get plain other"), "v2");
    assert!(b.wait_for_log("a Redis command failed").contains("OOM"));
    assert_eq!(a.run_command("insert plain k v9"), "undelivered");
    b.wait_for_reply("get plain k", "v2");
    assert_eq!(count_entries_with_field(&server, "value:1"), 0);
    server.run_command::<()>("CONFIG SET maxmemory 0");
    assert_cache_is_shared(&origin, &a, &b);
}

#[test]
fn read_only_redis_is_skipped_and_local_entries_are_retained() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    let primary = Server::start();
    server.run_command::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.get_port()));
    assert_eq!(a.run_command("get plain k"), "v1");
    a.wait_for_link_state("Down");
    b.wait_for_link_state("Down");
    sleep_ms(3_500);
    assert_eq!(a.run_command("peek plain k"), "v1");
    server.run_command::<()>("REPLICAOF NO ONE");
    a.wait_for_link_state("Up");
    b.wait_for_link_state("Up");
    assert_cache_is_shared(&origin, &a, &b);
}

#[test]
fn closed_command_connection_retains_memory() {
    let (server, _origin, [a]) = start_nodes(&[]);
    a.run_command("get plain retained");
    server.run_command::<()>("CLIENT KILL TYPE normal");
    a.wait_for_log("Redis is unavailable");
    a.wait_for_link_state("Up");
    assert_memory_is_retained(&a, "v1");
}

#[test]
fn ten_thousand_misses_of_new_process_make_no_origin_call() {
    let (server, origin, [a]) = start_nodes(&[]);
    assert_eq!(
        a.send_command("get_numbers 10000").wait_with_timeout(Duration::from_mins(3)),
        "10000 loads"
    );
    wait_until("the values are stored", || server.get_call_count("hdel") == 10_000);
    server.run_command::<()>("CONFIG RESETSTAT");
    // Each 16 KiB of replies takes 20 ms, so all of them take longer than `deadline`.
    let proxy = Proxy::start(&server);
    proxy.set_fault(Fault::DelayReplies(Duration::from_millis(20)));
    let b = origin.start_node(&proxy.get_url(), &[("DEADLINE", "1000")]);
    assert_eq!(b.run_command("get_numbers 10000"), "0 loads");
    assert!(server.get_call_count("get") < 5_000, "concurrent reads share the cache's token");
}

#[test]
fn refresh_during_partition_invalidates_other_nodes_after_reconnection() {
    let (server, origin, [a]) = start_nodes(&[]);
    let proxy = Proxy::start(&server);
    let b = origin.connect_node(&proxy.get_url());
    a.run_command("get plain k");
    proxy.set_fault(Fault::Disconnect);
    b.wait_for_link_state("Down");
    origin.set_value("v2");
    assert_eq!(b.run_command("refresh get plain k"), "v2");
    proxy.set_fault(Fault::None);
    a.wait_for_reply("get plain k", "v2");
}
