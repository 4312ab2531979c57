//! Redis Cluster: sharding, failover, resharding and node removal.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use stampede_cached_redis_tests::{Cluster, Server, wait_until};

use crate::harness::{
    MockOrigin, Node, assert_cache_is_shared, assert_failover,
    assert_invalidations_supersede_loads, assert_memory_is_retained, get_documented_acl_rule,
    list_entry_keys, sleep_ms, wait_for_stored_values,
};

const CHANNEL: &str = "test:changes";

/// Starts three primaries, and returns their URLs for a user with the documented ACL rule.
fn start_cluster() -> (Cluster, String) {
    let cluster = Cluster::start(3, &get_documented_acl_rule());
    let urls = add_credentials(&cluster.get_urls());
    (cluster, urls)
}

fn add_credentials(urls: &str) -> String {
    urls.replace("//", "//test:secret@")
}

#[test]
fn cluster_shards_entries_and_delivers_every_write() {
    let ((cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    let [a, b] = origin.connect_nodes(&urls, &[]);
    let get_all_keys = |node: &Node| {
        Vec::from_iter((0..30).map(|index| node.run_command(&format!("get tagged {index}"))))
    };
    assert_eq!([get_all_keys(&a), get_all_keys(&b)].concat(), ["v1"; 60]);
    assert_eq!(origin.get_load_count(), 30);
    assert!(cluster.servers.iter().all(|server| !list_entry_keys(server).is_empty()));

    for (value, write_command) in [("v2", "invalidate_tag every"), ("v3", "invalidate_all tagged")]
    {
        origin.set_value(value);
        assert_eq!(a.run_command(write_command), "delivered");
        b.wait_for_reply("peek tagged 0", "absent");
        assert_eq!([get_all_keys(&b), get_all_keys(&a)].concat(), [value; 60]);
    }
    assert_eq!(origin.get_load_count(), 90);
    assert_eq!(a.run_command("insert plain k v9"), "delivered");
    assert_eq!(b.run_command("get plain k"), "v9");
    assert_eq!(b.run_command("stat tagged errors"), "0");
}

#[test]
fn sharing_resumes_after_cluster_failover() {
    let ((mut cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    let channel_owner = cluster.find_owner(cluster.get_slot(CHANNEL));
    cluster.add_replica(channel_owner);
    let [a, b] = origin.connect_nodes(&urls, &[]);
    assert_failover(&mut cluster.servers[channel_owner], &origin, &a, &b);
}

#[test]
fn invalidations_supersede_loads_in_cluster() {
    let ((_cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    assert_invalidations_supersede_loads(&origin, &origin.connect_nodes(&urls, &[]));
}

#[test]
fn hung_seed_is_replaced_by_its_replica_and_memory_is_retained() {
    let ((mut cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    let hung_index = (cluster.find_owner(cluster.get_slot(CHANNEL)) + 1) % 3;
    cluster.add_replica(hung_index);
    let a = origin.connect_node_with(&urls, &[("DEADLINE", "2000")]);
    a.run_command("get plain retained");
    cluster.servers[hung_index].send_signal("STOP");
    a.wait_for_link_state("Down");
    let b = origin.connect_node_with(&urls, &[("DEADLINE", "2000")]);
    a.wait_for_link_state("Up");
    assert_cache_is_shared(&origin, &a, &b);
    assert_memory_is_retained(&a, "v1");
}

#[test]
fn invalidations_arrive_after_removal_of_subscribed_seed() {
    for handover_ms in [0, 2_000] {
        let ((mut cluster, _), origin) = (start_cluster(), MockOrigin::new());
        let (channel_slot, seed_index) = (cluster.get_slot(CHANNEL), cluster.add_node());
        cluster.move_slot(channel_slot, seed_index);
        let seed_url = add_credentials(&format!("{},", cluster.servers[seed_index].get_url()));
        let [a, b] = origin.connect_nodes(&seed_url, &[("DEADLINE", "1000")]);
        b.run_command("get plain retained");
        b.run_command("get plain k");

        cluster.move_slot(channel_slot, 0);
        sleep_ms(handover_ms);
        let _removed_server = cluster.remove_last_node();
        origin.set_value("v2");
        a.run_command("invalidate plain k");
        assert!(b.wait_for_reply("get plain k", "v2") < Duration::from_secs(10));
        b.wait_for_link_state("Up");
        assert_cache_is_shared(&origin, &a, &b);
        if handover_ms > 0 {
            assert_memory_is_retained(&b, "v1");
        }
    }
}

#[test]
fn resharding_under_load_causes_no_error_and_retains_memory() {
    let ((mut cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    let [a, b] = origin.connect_nodes(&urls, &[]);
    b.run_command("get plain retained");
    (0..8).for_each(|index| drop(a.run_command(&format!("get tagged {index}"))));
    let list_keys = |server: &Server| server.run_command::<Vec<String>>("KEYS *");
    let keys = cluster.servers.iter().flat_map(list_keys).chain([CHANNEL.to_owned()]);
    let slots = Vec::from_iter(keys.map(|key| cluster.get_slot(&key)));
    let new_index = cluster.add_node();

    let is_running = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..100_000).take_while(|_| is_running.load(SeqCst)) {
                let (get, value) = (format!("get tagged {}", round % 8), round.to_string());
                origin.set_value(&value);
                let target = ["invalidate tagged ", "invalidate_tag tag-"][round / 8 % 2];
                assert_eq!(a.run_command(&format!("{target}{}", round % 8)), "delivered");
                b.wait_for_reply(&get, &value);
            }
        });
        let _stop_guard = std::mem::DropGuard::new((), |()| is_running.store(false, SeqCst));
        for target_index in [new_index, 0, 1] {
            slots.iter().for_each(|slot| cluster.move_slot(*slot, target_index));
            sleep_ms(1_000);
        }
    });
    for node in [&a, &b] {
        assert_eq!(node.run_command("stat tagged errors"), "0");
        assert!(!node.get_log().contains("unavailable"), "{}", node.get_log());
    }
    assert_memory_is_retained(&b, "v1");
}

#[test]
fn restart_of_tag_owner_from_snapshot_does_not_restore_invalidated_value() {
    let ((mut cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    let a = origin.connect_node(&urls);
    a.run_command("get tagged k");
    let has_entry = |server: &Server| !list_entry_keys(server).is_empty();
    let entry_owner = cluster.servers.iter().position(has_entry).unwrap();
    wait_for_stored_values(&cluster.servers[entry_owner], 1);
    let tag_owner = (entry_owner + 1) % 3;
    cluster.move_slot(cluster.get_slot("test:tagged:all"), tag_owner);
    assert_eq!(a.run_command("refresh get tagged k"), "v1");
    assert_eq!(a.run_command("refresh get tagged k"), "v1");
    wait_for_stored_values(&cluster.servers[entry_owner], 1);
    origin.set_value("v2");
    assert_eq!(origin.connect_node(&urls).run_command("get tagged k"), "v1");

    cluster.servers[tag_owner].run_command::<()>("SAVE");
    assert_eq!(a.run_command("invalidate_all tagged"), "delivered");
    drop(a);
    cluster.servers[tag_owner].restart();
    cluster.wait_until_healthy();
    assert_eq!(origin.connect_node(&urls).run_command("get tagged k"), "v2");
}

#[test]
fn cluster_hit_with_tags_runs_no_script() {
    let ((cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    let [a, b] = origin.connect_nodes(&urls, &[]);
    a.run_command("get tagged k");
    let count_calls =
        |name| cluster.servers.iter().map(|server| server.get_call_count(name)).sum::<u64>();
    wait_until("the value is stored", || count_calls("hdel") == 1);
    cluster.servers.iter().for_each(|server| server.run_command::<()>("CONFIG RESETSTAT"));
    assert_eq!(b.run_command("get tagged k"), "v1");
    assert_eq!(["hmget", "get", "evalsha", "eval"].map(count_calls), [1, 4, 0, 0]);
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn cluster_read_requests_entry_and_tags_concurrently() {
    let ((cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    let a = origin.connect_node(&urls);
    let count_reads =
        |server: &Server| server.get_call_count("hmget") + server.get_call_count("get");
    let reset_counts =
        || cluster.servers.iter().for_each(|server| server.run_command::<()>("CONFIG RESETSTAT"));
    let key_count = 4;
    for index in 0..key_count {
        a.run_command(&format!("get tagged {index}"));
    }
    wait_until("the values are stored", || {
        cluster.servers.iter().map(|server| server.get_call_count("hdel")).sum::<u64>()
            == key_count as u64
    });
    for (stopped_index, stopped_server) in cluster.servers.iter().enumerate() {
        let read_all_keys = |node: &Node| {
            Vec::from_fn(key_count, |index| node.send_command(&format!("get tagged {index}")))
        };
        let count_other_reads = || {
            let others =
                cluster.servers.iter().enumerate().filter(|(index, _)| *index != stopped_index);
            Vec::from_iter(
                others.map(|(_, server)| (server.get_call_count("hmget"), count_reads(server) > 0)),
            )
        };
        let [b, c] = origin.connect_nodes(&urls, &[]);
        reset_counts();
        read_all_keys(&b).into_iter().for_each(|reply| drop(reply.wait()));
        let expected_reads = count_other_reads();

        reset_counts();
        stopped_server.send_signal("STOP");
        let replies = read_all_keys(&c);
        wait_until("the other primaries are read without the stopped one", || {
            count_other_reads() == expected_reads
        });
        stopped_server.send_signal("CONT");
        replies.into_iter().for_each(|reply| drop(reply.wait()));
    }
    assert_eq!(origin.get_load_count(), key_count);
}

#[test]
fn wrong_constructor_is_logged_with_correct_one() {
    let (cluster, server, origin) = (Cluster::start(1, ""), Server::start(), MockOrigin::new());
    let sentinel = Server::start_sentinel(&server);
    for (url, expected_fix) in [
        (cluster.get_urls(), "use `Config::cluster`"),
        (format!("{},", server.get_url()), "use `Config::new`"),
        (sentinel.get_url(), "use `Config::sentinel`"),
    ] {
        let node = origin.start_node(&url, &[]);
        node.wait_for_log(expected_fix);
        assert_eq!(
            [node.run_command("link_state"), node.run_command("get plain k")],
            ["Down", "v1"]
        );
    }
}

/// Some managed Clusters treat `PUBLISH` as `SPUBLISH`, which a script can send only to its own slot.
#[test]
fn script_publishes_only_to_its_own_slot() {
    let (cluster, origin) = (Cluster::start(1, ""), MockOrigin::new());
    let server = &cluster.servers[0];
    let [a, b] = origin.connect_nodes(&format!("{},", server.get_url()), &[]);
    server.run_command::<()>("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 10000");
    assert_cache_is_shared(&origin, &a, &b);
    for command in ["insert plain k v9", "invalidate_tag every", "refresh get plain k"] {
        a.run_command(command);
    }
    let log: Vec<Vec<redis::Value>> = server.run_command("SLOWLOG GET -1");
    let commands =
        log.iter().map(|entry| redis::from_redis_value_ref::<Vec<Vec<u8>>>(&entry[3]).unwrap());
    let to_text = |words: Vec<Vec<u8>>| {
        Vec::from_iter(words.iter().map(|word| String::from_utf8_lossy(word).into_owned()))
    };
    let mut publishing_script_count = 0;
    for words in
        commands.map(to_text).filter(|words| words[0] == "EVAL" && words[1].contains("PUBLISH"))
    {
        assert_eq!((&*words[2], cluster.get_slot(&words[3])), ("1", cluster.get_slot(CHANNEL)));
        publishing_script_count += 1;
    }
    assert!(publishing_script_count >= 3);
}

#[test]
fn inner_invalidation_reaches_outer_entry_in_cluster() {
    let ((_cluster, urls), origin) = (start_cluster(), MockOrigin::new());
    let [a, b] = origin.connect_nodes(&urls, &[]);
    for (value, write_command) in [("v2", "invalidate tagged k"), ("v3", "invalidate_tag tag-k")] {
        assert_eq!(a.run_command("get page tagged/k"), b.run_command("get page tagged/k"));
        origin.set_value(value);
        assert_eq!(a.run_command(write_command), "delivered");
        let new_node = origin.connect_node(&urls);
        assert_eq!(new_node.run_command("get page tagged/k"), value);
        a.wait_for_reply("get page tagged/k", value);
        b.wait_for_reply("get page tagged/k", value);
    }
    assert_eq!((b.run_command("stat page errors"), origin.get_load_count()), ("0".to_owned(), 3));
}

#[test]
fn heartbeat_crosses_cluster_bus_while_channel_slot_migrates() {
    const PUBLISH_PACKET_TYPE: u8 = 4;
    let (cluster, origin) = (Cluster::start(2, "enable-debug-command yes"), MockOrigin::new());
    let settings = [("DEADLINE", "2000"), ("TTL", "600000"), ("LEASE", "2000")];
    let [a, b] = origin.connect_nodes(&cluster.get_urls(), &settings);
    assert_eq!(b.run_command("get plain k"), "v1");
    let channel_slot = cluster.get_slot(CHANNEL);
    let source_index = cluster.find_owner(channel_slot);
    let source = &cluster.servers[source_index];

    // The target publishes the invalidation, and both nodes are subscribed on the source.
    cluster.begin_migration(channel_slot, 1 - source_index);
    source.run_command::<()>(&format!("DEBUG DROP-CLUSTER-PACKET-FILTER {PUBLISH_PACKET_TYPE}"));
    origin.set_value("v2");
    a.run_command("invalidate plain k");
    b.wait_for_log("a published heartbeat did not arrive");
    source.run_command::<()>("DEBUG DROP-CLUSTER-PACKET-FILTER -1");
    b.wait_for_reply("get plain k", "v2");
}
