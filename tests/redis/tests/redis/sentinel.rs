//! Sentinel, and its planned and unplanned failovers.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use redis::Value;
use stampede_cached_redis_tests::{Fault, Proxy, SentinelGroup, Server, TEST_TIMEOUT, wait_until};

use crate::harness::{
    MockOrigin, Node, assert_cache_is_shared, assert_failover, assert_memory_is_retained, sleep_ms,
    wait_for_stored_values, wait_for_stores,
};

fn connect_nodes<const N: usize>(group: &SentinelGroup, origin: &MockOrigin) -> [Node; N] {
    origin.connect_nodes("redis://main", &[("SENTINELS", &group.sentinel.get_url())])
}

#[test]
fn sharing_resumes_after_sentinel_failover() {
    let (mut group, mut stopped_sentinel, origin) =
        (SentinelGroup::start(), Server::start(), MockOrigin::new());
    stopped_sentinel.kill();
    let sentinels = format!("{},{}", stopped_sentinel.get_url(), group.sentinel.get_url());
    let [a, b] = origin.connect_nodes("redis://main", &[("SENTINELS", &sentinels)]);
    assert_cache_is_shared(&origin, &a, &b);
    assert_failover(&mut group.servers[0], &origin, &a, &b);

    let misconfigured =
        origin.start_node("redis://typo", &[("SENTINELS", &group.sentinel.get_url())]);
    misconfigured.wait_for_log("no service named `typo`");
}

/// Like [`SentinelGroup::fail_over`], but the sentinel names the new primary only once `node_count` nodes
/// have subscribed to it. A node that is descheduled throughout a failover resynchronises instead.
fn fail_over_after_subscriptions(group: &SentinelGroup, node_count: usize) {
    let [old_primary, replica] = &group.servers;
    // The sentinel learns of the promotion from `INFO`.
    replica.run_command::<()>("ACL SETUSER default -info");
    group.sentinel.run_command::<()>("SENTINEL SET main failover-timeout 60000");
    group.sentinel.run_command::<()>("SENTINEL FAILOVER main");
    wait_until("the replica is promoted", || {
        // The promotion closes the replica's connections.
        let role = replica
            .connect()
            .and_then(|mut connection| redis::cmd("ROLE").query::<Vec<Value>>(&mut connection));
        role.is_ok_and(|role| role[0] == Value::BulkString("master".into()))
    });
    wait_until("the nodes subscribe to the replica", || {
        replica.run_command::<(String, usize)>("PUBSUB NUMSUB test:changes").1 == node_count
    });
    // A node queries the sentinel before each heartbeat.
    let mut connection = old_primary.connect().unwrap();
    let (mut heartbeats, mut channels) = (connection.as_pubsub(), HashSet::new());
    heartbeats.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    heartbeats.psubscribe("*#heartbeat:*").unwrap();
    let started_at = Instant::now();
    while channels.len() < node_count {
        assert!(started_at.elapsed() < TEST_TIMEOUT, "heartbeats came only from {channels:?}");
        channels.insert(heartbeats.get_message().unwrap().get_channel_name().to_owned());
    }
    replica.run_command::<()>("ACL SETUSER default +info");
    wait_until("the sentinel names the new primary", || group.find_primary() == 1);
}

#[test]
fn planned_failover_is_followed_at_once_and_retains_memory() {
    let (group, origin) = (SentinelGroup::start(), MockOrigin::new());
    let [a, b] = connect_nodes(&group, &origin);
    b.run_command("get plain retained");
    fail_over_after_subscriptions(&group, 2);
    let [c] = connect_nodes(&group, &origin);
    for (reader, key) in [(&b, "first"), (&c, "second")] {
        let get = format!("get plain {key}");
        origin.set_value("v1");
        reader.run_command(&get);
        origin.set_value("v2");
        assert_eq!(a.run_command(&format!("invalidate plain {key}")), "delivered");
        // The sentinel demotes the old primary after about ten seconds.
        assert!(reader.wait_for_reply(&get, "v2") < Duration::from_secs(3));
    }
    assert_memory_is_retained(&b, "v1");
    assert!(!b.get_log().contains("unavailable"), "{}", b.get_log());
}

#[test]
fn failover_that_loses_invalidation_does_not_restore_value() {
    let (mut group, origin) = (SentinelGroup::start(), MockOrigin::new());
    let [a] = connect_nodes(&group, &origin);
    a.run_command("get plain k");
    wait_for_stored_values(&group.servers[1], 1);
    // The replica cannot reconnect, so it does not receive the invalidation.
    group.servers[1].run_command::<()>("CONFIG SET masteruser nobody masterauth wrong");
    group.servers[0].run_command::<()>("CLIENT KILL TYPE replica");
    origin.set_value("v2");
    assert_eq!(a.run_command("invalidate plain k"), "delivered");
    drop(a);
    group.servers[0].kill();

    let [b] = connect_nodes(&group, &origin);
    wait_for_stored_values(&group.servers[1], 1);
    assert_eq!(b.run_command("get plain k"), "v2");
}

#[test]
fn primary_is_not_used_while_no_sentinel_replies() {
    let (mut group, origin) = (SentinelGroup::start(), MockOrigin::new());
    let [a] = connect_nodes(&group, &origin);
    a.run_command("get plain retained");
    group.sentinel.kill();
    a.wait_for_log("no sentinel has replied for 5s");
    assert_eq!(a.run_command("invalidate plain k"), "undelivered");
    group.sentinel.restart();
    a.wait_for_link_state("Up");
    assert_memory_is_retained(&a, "v1");
}

/// Two primaries, as during a failover. The sentinel names the old one until `announce_new_primary`.
struct SplitBrain {
    _old_primary: Server,
    new_primary: Server,
    /// The route to the new primary that the sentinel announces.
    proxy: Proxy,
    sentinel: Server,
}

impl SplitBrain {
    fn start() -> Self {
        let (old_primary, new_primary) = (Server::start(), Server::start());
        let (proxy, sentinel) = (Proxy::start(&new_primary), Server::start_sentinel(&old_primary));
        Self { _old_primary: old_primary, new_primary, proxy, sentinel }
    }

    fn connect_node(&self, origin: &MockOrigin) -> Node {
        origin.connect_node_with("redis://main", &[("SENTINELS", &self.sentinel.get_url())])
    }

    /// Returns once the new primary has `channel_count` of the namespace's channels.
    fn announce_new_primary(&self, channel_count: usize) {
        let count_channels =
            || self.new_primary.run_command::<Vec<String>>("PUBSUB CHANNELS test:*").len();
        wait_until("the new primary has no subscriber", || count_channels() == 0);
        self.sentinel.run_command::<()>("SENTINEL REMOVE main");
        let port = self.proxy.get_port();
        self.sentinel.run_command::<()>(&format!("SENTINEL MONITOR main 127.0.0.1 {port} 1"));
        wait_until("a node subscribes on the new primary", || count_channels() == channel_count);
    }
}

#[test]
fn read_of_new_primary_waits_for_replay_of_write_to_old_primary() {
    let (servers, origin) = (SplitBrain::start(), MockOrigin::new());
    let (a, b) =
        (servers.connect_node(&origin), origin.connect_node(&servers.new_primary.get_url()));
    b.run_command("get plain k");
    wait_for_stored_values(&servers.new_primary, 1);
    drop(b);
    origin.set_value("v2");
    assert_eq!(a.run_command("invalidate plain k"), "delivered");

    // The node routes commands to the new primary, and waits for the reply to its first `SUBSCRIBE`.
    servers.proxy.set_fault(Fault::BlockMessages);
    servers.announce_new_primary(1);
    assert_eq!(a.run_command("get plain k"), "v2");
}

#[test]
fn outer_value_built_during_handover_with_gap_is_not_shared() {
    let (servers, origin) = (SplitBrain::start(), MockOrigin::new());
    let new_primary_url = servers.new_primary.get_url();
    let builder = servers.connect_node(&origin);
    builder.run_command("get plain k");
    origin.set_value("v2");
    assert_eq!(
        origin.connect_node(&new_primary_url).run_command("invalidate plain k"),
        "delivered"
    );

    // The builder has missed the message, and waits for the first heartbeat of its new subscription.
    servers.proxy.set_fault(Fault::BlockHeartbeats);
    servers.announce_new_primary(2);
    sleep_ms(100);
    builder.run_command("get page plain/k");
    servers.proxy.set_fault(Fault::None);
    wait_for_stores(&servers.new_primary);
    assert_eq!(origin.connect_node(&new_primary_url).run_command("get page plain/k"), "v2");
}
