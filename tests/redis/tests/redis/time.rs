//! The remaining TTL is preserved across processes, independently of wall clocks and runtimes.

use stampede_cached_redis_tests::Server;

use crate::harness::{
    Node, assert_cache_is_shared, list_entry_keys, start_nodes, wait_for_stored_values,
};

const GET: &str = "get plain k";

fn query_number(node: &Node, command: &str) -> u64 {
    node.run_command(command).parse().unwrap()
}

/// Moves the store time of the only entry in Redis back by `seconds`.
fn increase_entry_age(server: &Server, seconds: u64) {
    wait_for_stored_values(server, 1);
    let entry = &list_entry_keys(server)[0];
    let stored: String = server.run_command(&format!("HGET {entry} stored:1"));
    let time = stored.split(' ').nth(1).unwrap();
    let earlier_time = (time.parse::<u64>().unwrap() - seconds * 1_000).to_string();
    let command = redis::Cmd::hset(entry, "stored:1", stored.replace(time, &earlier_time));
    command.exec(&mut server.connect().unwrap()).unwrap();
}

#[test]
fn remote_hit_preserves_remaining_ttl() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command(GET);
    increase_entry_age(&server, 55);
    origin.set_value("v2");
    assert_eq!(b.run_command(GET), "v1");
    assert!(query_number(&b, "age get plain k") >= 55_000);
    assert!(query_number(&b, "fresh_for get plain k") <= 5_000);
    b.wait_for_reply(GET, "v2");
}

#[test]
fn remote_hit_uses_minimum_of_writer_and_reader_ttl() {
    for (writer, reader) in [("60000", "10000"), ("10000", "60000")] {
        let (server, origin, [a]) = start_nodes(&[("TTL", writer)]);
        let b = origin.connect_node_with(&server.get_url(), &[("TTL", reader)]);
        a.run_command(GET);
        increase_entry_age(&server, 20);
        origin.set_value("v2");
        assert_eq!(b.run_command(GET), "v2");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn wall_clock_skew_does_not_affect_freshness() {
    let library = concat!(env!("CARGO_TARGET_TMPDIR"), "/skewed_clock.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/redis/skewed_clock.c");
    let mut compiler = std::process::Command::new("cc");
    let command = compiler.args(["-shared", "-fPIC", "-o", library, source]);
    assert!(command.status().unwrap().success());

    let (server, origin, [a]) = start_nodes(&[]);
    let skewed_node = origin.connect_node_with(&server.get_url(), &[("LD_PRELOAD", library)]);
    assert!(query_number(&skewed_node, "clock") > query_number(&a, "clock") + 500);
    for (writer, reader, key) in [(&a, &skewed_node, "one"), (&skewed_node, &a, "two")] {
        writer.run_command(&format!("get plain {key}"));
        reader.run_command(&format!("get plain {key}"));
        let fresh_for = query_number(reader, &format!("fresh_for get plain {key}"));
        assert!((30_000..=60_000).contains(&fresh_for), "{fresh_for}");
    }
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn connection_outlives_installing_runtime() {
    let (server, origin, [a]) = start_nodes(&[]);
    let b = origin.start_node(&server.get_url(), &[("LATE_INSTALL", "1")]);
    assert_eq!(b.run_command("new_runtime install"), "installed");
    b.wait_for_link_state("Up");
    assert_eq!(b.run_command("new_runtime get swr k"), "v1");
    wait_for_stored_values(&server, 1);
    // This starts a refresh, and then its runtime shuts down.
    origin.block_loads();
    b.run_command("expire swr k");
    assert_eq!(b.run_command("new_runtime get swr k"), "v1");
    origin.set_value("v2");
    origin.allow_new_loads();
    b.wait_for_reply("get swr k", "v2");
    assert_eq!(a.run_command("get swr k"), "v2");
    origin.set_value("v3");
    a.run_command("invalidate swr k");
    b.wait_for_reply("new_runtime get swr k", "v3");
}

#[test]
fn paused_clock_does_not_cause_redis_timeout() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command(GET);
    wait_for_stored_values(&server, 1);
    origin.set_value("v2");
    assert_eq!(b.run_command("paused get plain k"), "v1");
    assert_eq!(b.run_command("paused invalidate plain k"), "delivered");
    assert_eq!(b.run_command("stat plain errors"), "0");
}

#[test]
fn closure_ttl_starts_at_read_and_is_capped_by_writer_ttl() {
    let (server, origin, [a]) = start_nodes(&[]);
    a.run_command("get token k");
    increase_entry_age(&server, 30);
    origin.set_value("v2");
    for (closure_ttl, max_fresh_for) in [("25000", 25_000), ("60000", 30_000)] {
        let b = origin.connect_node_with(&server.get_url(), &[("TTL", closure_ttl)]);
        assert_eq!(b.run_command("get token k"), "v1");
        assert!(query_number(&b, "fresh_for get token k") <= max_fresh_for);
    }
}

#[test]
fn install_outside_runtime_connects() {
    let (_server, origin, [a, b]) = start_nodes(&[("INSTALL_RUNTIME", "none")]);
    assert_cache_is_shared(&origin, &a, &b);
}

#[test]
fn blocked_or_shut_down_install_runtime_causes_no_redis_error() {
    for command in ["block_install_runtime", "shut_down_install_runtime"] {
        let (server, origin, [a]) = start_nodes(&[("INSTALL_RUNTIME", "other")]);
        let b = origin.connect_node(&server.get_url());
        assert_cache_is_shared(&origin, &a, &b);
        a.run_command(command);
        assert_cache_is_shared(&origin, &a, &b);
        assert_cache_is_shared(&origin, &b, &a);
        assert_eq!(a.run_command("link_state"), "Up", "{command}");
        assert_eq!(a.run_command("stat plain errors"), "0", "{command}");
    }
}
