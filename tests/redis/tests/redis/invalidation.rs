//! Every write operation reaches all processes, and supersedes in-flight loads.

use stampede_cached_redis_tests::{Fault, Proxy, Server, wait_until};

use crate::harness::{
    MockOrigin, assert_invalidations_supersede_loads, count_entries_with_field, list_entry_keys,
    sleep_ms, start_nodes, wait_for_stored_values,
};

const GET: &str = "get tagged k";
const PEEK: &str = "peek tagged k";
const INVALIDATIONS: [&str; 3] =
    ["invalidate tagged k", "invalidate_all tagged", "invalidate_tag tag-k"];
const EXPIRIES: [&str; 3] = ["expire tagged k", "expire_all tagged", "expire_tag tag-k"];

#[test]
fn invalidation_before_first_call_reaches_all_nodes() {
    for write_command in INVALIDATIONS {
        let (_server, origin, [a, b, c]) = start_nodes(&[]);
        assert_eq!([b.run_command(GET), c.run_command(GET)], ["v1", "v1"]);
        origin.set_value("v2");
        assert_eq!(a.run_command(write_command), "delivered");
        b.wait_for_reply(PEEK, "absent");
        c.wait_for_reply(PEEK, "absent");
        assert_eq!([b.run_command(GET), c.run_command(GET)], ["v2", "v2"], "{write_command}");
        assert_eq!(origin.get_load_count(), 2);
    }
}

#[test]
fn invalidation_retains_other_keys_and_caches() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    for get in [GET, "get tagged other", "get plain k"] {
        b.run_command(get);
    }
    wait_for_stored_values(&server, 3);
    a.run_command("invalidate tagged k");
    a.run_command("invalidate_tag tag-k");
    a.run_command("invalidate_all swr");
    b.wait_for_reply(PEEK, "absent");
    assert_eq!(b.run_command("peek tagged other"), "v1");
    assert_eq!(b.run_command("peek plain k"), "v1");
    assert_eq!([a.run_command("get tagged other"), a.run_command("get plain k")], ["v1"; 2]);
    assert_eq!(origin.get_load_count(), 3);
}

#[test]
fn unawaited_invalidation_is_delivered() {
    let (_server, origin, [a, b]) = start_nodes(&[]);
    b.run_command(GET);
    origin.set_value("v2");
    a.run_command("new_runtime unawaited invalidate tagged k");
    b.wait_for_reply(GET, "v2");
}

#[test]
fn expiry_serves_stale_on_all_nodes_during_one_refresh() {
    for write_command in EXPIRIES {
        let (_server, origin, [a, b, c]) = start_nodes(&[]);
        assert_eq!([b.run_command(GET), c.run_command(GET)], ["v1", "v1"]);
        origin.set_value("v2");
        origin.block_loads();
        assert_eq!(a.run_command(write_command), "delivered");
        for node in [&b, &c] {
            node.wait_for_reply("fresh_for get tagged k", "0");
            assert_eq!(node.run_command(GET), "v1", "{write_command}");
        }
        origin.wait_for_loads(2);
        origin.unblock_loads();
        b.wait_for_reply(GET, "v2");
        c.wait_for_reply(GET, "v2");
        assert_eq!(origin.get_load_count(), 2, "{write_command}");
    }
}

#[test]
fn load_started_before_invalidation_is_not_stored() {
    for write_command in INVALIDATIONS.into_iter().chain(EXPIRIES) {
        let (server, origin) = (Server::start(), MockOrigin::new());
        // The lease holder receives no message, so only the rejected store invalidates its value.
        let proxy = Proxy::start(&server);
        let a = origin.connect_node_with(&proxy.get_url(), &[("DEADLINE", "60000")]);
        let b = origin.connect_node(&server.get_url());
        proxy.set_fault(Fault::DropPubSubTraffic);
        origin.block_loads();
        let earlier_call = a.send_command(GET);
        origin.wait_for_loads(1);
        origin.set_value("v2");
        assert_eq!(b.run_command(write_command), "delivered");
        origin.unblock_loads();
        assert_eq!(earlier_call.wait(), "v1");
        a.wait_for_reply(PEEK, "absent");
        assert_eq!(count_entries_with_field(&server, "value:1"), 0, "{write_command}");
        assert_eq!([b.run_command(GET), a.run_command(GET)], ["v2", "v2"], "{write_command}");
    }
}

#[test]
fn call_after_invalidation_does_not_wait_for_earlier_load() {
    for write_command in INVALIDATIONS {
        let (server, origin, [a, b]) = start_nodes(&[]);
        origin.block_loads();
        let earlier_call = a.send_command(GET);
        origin.wait_for_loads(1);
        origin.set_value("v2");
        origin.allow_new_loads();
        b.run_command(write_command);
        assert_eq!(b.run_command(GET), "v2", "{write_command}");
        wait_for_stored_values(&server, 1);
        origin.unblock_loads();
        earlier_call.wait();
        a.wait_for_reply(GET, "v2");
        assert_eq!(origin.get_load_count(), 2);
    }
}

#[test]
fn read_does_not_return_value_with_pending_delete() {
    let (server, origin) = (Server::start(), MockOrigin::new());
    let proxy = Proxy::start(&server);
    let a = origin.connect_node(&proxy.get_url());
    a.run_command(GET);
    wait_for_stored_values(&server, 1);
    origin.set_value("v2");
    proxy.set_fault(Fault::BlockRequests);
    // The first write is sent and blocked, so the second is still queued when the read starts.
    a.run_command("unawaited invalidate tagged other");
    sleep_ms(100);
    a.run_command("unawaited invalidate tagged k");
    let read = a.send_command(GET);
    sleep_ms(100);
    proxy.set_fault(Fault::None);
    assert_eq!([read.wait(), a.run_command(GET)], ["v2", "v2"]);
}

#[test]
fn reply_received_after_invalidation_is_not_cached() {
    for write_command in INVALIDATIONS {
        let (server, origin) = (Server::start(), MockOrigin::new());
        let proxy = Proxy::start(&server);
        let (a, b) =
            (origin.connect_node(&server.get_url()), origin.connect_node(&proxy.get_url()));
        a.run_command(GET);
        b.run_command("get plain marker");
        wait_for_stored_values(&server, 2);
        server.run_command::<()>("CONFIG RESETSTAT");
        proxy.set_fault(Fault::BlockReplies);
        let read = b.send_command(GET);
        wait_until("Redis executes the read", || {
            server.run_command::<String>("INFO commandstats").contains("hmget")
        });
        origin.set_value("v2");
        a.run_command(write_command);
        // Messages arrive in order, so the second shows that the first has.
        a.run_command("invalidate plain marker");
        b.wait_for_reply("peek plain marker", "absent");
        proxy.set_fault(Fault::None);
        read.wait();
        assert_eq!(b.run_command(GET), "v2", "{write_command}");
    }
}

#[test]
fn insert_replaces_value_on_all_nodes_without_load() {
    let (_server, origin, [a, b]) = start_nodes(&[]);
    b.run_command("get plain k");
    // The function has not been called on this node, which therefore knows no ttl.
    assert_eq!(a.run_command("insert plain k v9"), "delivered");
    b.wait_for_reply("get plain k", "v9");
    let fresh_for: u64 = b.run_command("fresh_for get plain k").parse().unwrap();
    assert!(fresh_for <= 60_000);
    assert_eq!(b.run_command("insert plain k v10"), "delivered");
    a.wait_for_reply("get plain k", "v10");
    assert_eq!(b.run_command("peek plain k"), "v10");
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn insert_supersedes_earlier_load() {
    let (_server, origin, [a, b, c]) = start_nodes(&[]);
    origin.block_loads();
    let earlier_call = a.send_command("get plain k");
    origin.wait_for_loads(1);
    b.run_command("insert plain k v9");
    origin.unblock_loads();
    earlier_call.wait();
    a.wait_for_reply("get plain k", "v9");
    assert_eq!(c.run_command("get plain k"), "v9");
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn tag_invalidation_removes_inserted_value() {
    let (_server, origin, [a, b]) = start_nodes(&[]);
    a.run_command("get tagged other");
    a.run_command("insert tagged k v9");
    origin.set_value("v2");
    b.run_command("invalidate_tag tag-k");
    assert_eq!(b.run_command(GET), "v2");
    a.wait_for_reply(GET, "v2");
}

#[test]
fn writes_reach_redis_in_program_order() {
    let (server, origin) = (Server::start(), MockOrigin::new());
    let proxy = Proxy::start(&server);
    let (a, b) = (origin.connect_node(&proxy.get_url()), origin.connect_node(&server.get_url()));
    proxy.set_fault(Fault::BlockRequests);
    for write_command in [
        "invalidate plain first",
        "insert plain cleared v7",
        "invalidate_all plain",
        "insert plain removed v8",
        "invalidate plain removed",
        "insert plain kept v9",
    ] {
        a.run_command(&format!("unawaited {write_command}"));
    }
    proxy.set_fault(Fault::None);
    assert_eq!(a.run_command("invalidate plain unrelated"), "delivered");
    a.run_command("get plain after-all-writes");
    let values =
        ["cleared", "removed", "kept"].map(|key| b.run_command(&format!("get plain {key}")));
    assert_eq!(values, ["v1", "v1", "v9"]);
}

#[test]
fn refresh_replaces_value_on_all_nodes() {
    let (_server, origin, [a, b]) = start_nodes(&[]);
    b.run_command("get plain k");
    origin.set_value("v2");
    assert_eq!(a.run_command("refresh get plain k"), "v2");
    b.wait_for_reply("get plain k", "v2");
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn bypass_and_isolate_neither_read_nor_write_redis() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    b.run_command(GET);
    wait_for_stored_values(&server, 1);
    origin.set_value("v2");
    for scope in ["bypass", "isolated"] {
        assert_eq!(a.run_command(&format!("{scope} {GET}")), "v2");
        assert_eq!(a.run_command(&format!("{scope} get plain other")), "v2");
    }
    for write_command in INVALIDATIONS {
        a.run_command(&format!("isolated {write_command}"));
    }
    assert_eq!(list_entry_keys(&server).len(), 1);
    assert_eq!(a.run_command(GET), "v1");
}

#[test]
fn tag_or_lease_eviction_does_not_restore_old_value() {
    let (server, origin, [a, b, c]) = start_nodes(&[]);
    let delete_keys = |pattern: &str| {
        for key in server.run_command::<Vec<String>>(&format!("KEYS {pattern}")) {
            server.run_command::<()>(&format!("DEL {key}"));
        }
    };
    a.run_command(GET);
    wait_for_stored_values(&server, 1);
    origin.set_value("v2");
    a.run_command("invalidate_tag tag-k");
    a.run_command("get tagged other");
    delete_keys("test:#tag:*");
    assert_eq!(b.run_command(GET), "v2");

    origin.block_loads();
    let earlier_call = a.send_command("get plain k");
    origin.wait_for_loads(4);
    delete_keys("test:plain:*");
    origin.set_value("v3");
    origin.unblock_loads();
    earlier_call.wait();
    a.wait_for_reply("peek plain k", "absent");
    assert_eq!(c.run_command("get plain k"), "v3");
}

#[test]
fn duplicate_or_malformed_message_causes_no_load() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command("get plain k");
    b.run_command("get plain k");
    let target = list_entry_keys(&server)[0].replace("test:", "");
    let publish_message = |message: &str| {
        let command = redis::cmd("PUBLISH").arg("test:changes").arg(message).clone();
        command.exec(&mut server.connect().unwrap()).unwrap();
    };
    origin.set_value("v2");
    for _ in 0..3 {
        publish_message("malformed");
        publish_message(&format!("0000000000000001 wake {target}"));
        publish_message(&format!("0000000000000001 invalidate {target}"));
        b.wait_for_reply("peek plain k", "absent");
        assert_eq!(b.run_command("get plain k"), "v1");
    }
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn invalidations_supersede_loads_under_concurrent_reads() {
    let (_server, origin, nodes) = start_nodes(&[]);
    assert_invalidations_supersede_loads(&origin, &nodes);
}

#[test]
fn read_is_ordered_after_earlier_invalidation_or_store_of_same_process() {
    for removal in ["unawaited invalidate plain k", "refresh get plain k"] {
        let (server, origin) = (Server::start(), MockOrigin::new());
        let proxy = Proxy::start(&server);
        let a = origin.connect_node(&proxy.get_url());
        a.run_command("get plain k");
        wait_for_stored_values(&server, 1);
        origin.set_value("none");
        let is_load = removal.starts_with("refresh");
        origin.block_loads();
        let refresh_reply = is_load.then(|| a.send_command(removal));
        origin.wait_for_loads(1 + usize::from(is_load));
        proxy.set_fault(Fault::BlockRequests);
        origin.unblock_loads();
        refresh_reply.unwrap_or_else(|| a.send_command(removal)).wait();

        let read = a.send_command("get plain k");
        sleep_ms(300);
        proxy.set_fault(Fault::None);
        assert_eq!(read.wait(), "none", "{removal}");
    }
}
