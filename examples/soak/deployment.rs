//! The Redis servers of a soak run, and the faults and maintenance operations that they undergo.

use std::thread::sleep;
use std::time::Duration;

use clap::ValueEnum;
use rand::random_range;
use stampede_cached::redis::Config;
use stampede_cached_redis_tests::{Cluster, Fault, Proxy, SentinelGroup, Server, wait_until};

const NAMESPACE: &str = "soak";
const RESHARDED_SLOT_COUNT: usize = 100;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Topology {
    Standalone,
    Sentinel,
    Cluster,
}

impl Topology {
    pub(crate) fn create_config(self, urls: &str) -> Config {
        match self {
            Self::Standalone => Config::new(urls, NAMESPACE),
            Self::Sentinel => Config::sentinel([urls], "redis://main", NAMESPACE),
            Self::Cluster => Config::cluster(urls.split(','), NAMESPACE),
        }
    }
}

pub(crate) enum Deployment {
    Standalone(Server, [Proxy; 2]),
    Sentinel(SentinelGroup),
    Cluster(Cluster),
}

/// Whether an operation may delay the delivery of writes.
#[derive(PartialEq)]
pub(crate) enum Disruption {
    Outage,
    Maintenance,
}

impl Deployment {
    pub(crate) fn start(topology: Topology) -> Self {
        match topology {
            Topology::Standalone => {
                let server = Server::start();
                let proxies = [Proxy::start(&server), Proxy::start(&server)];
                Self::Standalone(server, proxies)
            }
            Topology::Sentinel => Self::Sentinel(SentinelGroup::start()),
            Topology::Cluster => {
                let mut cluster = Cluster::start(3, "");
                for primary_index in 0..3 {
                    cluster.add_replica(primary_index);
                }
                Self::Cluster(cluster)
            }
        }
    }

    /// Returns the URLs for each of the two nodes.
    pub(crate) fn get_node_urls(&self) -> [String; 2] {
        match self {
            Self::Standalone(_, proxies) => proxies.each_ref().map(Proxy::get_url),
            Self::Sentinel(group) => [(); 2].map(|()| group.sentinel.get_url()),
            Self::Cluster(cluster) => [(); 2].map(|()| cluster.get_urls()),
        }
    }

    /// Runs the operation of this round, and returns its name once the servers have recovered.
    pub(crate) fn run_operation(&mut self, round: usize) -> (&'static str, Disruption) {
        match self {
            Self::Standalone(server, proxies) => {
                disrupt_standalone(server, &proxies[random_range(0..2)], round)
            }
            Self::Sentinel(group) => disrupt_sentinel_group(group, round),
            Self::Cluster(cluster) => disrupt_cluster(cluster, round),
        }
    }
}

fn sleep_for_outage() {
    sleep(Duration::from_millis(random_range(200..3_000)));
}

fn disrupt_standalone(
    server: &mut Server,
    proxy: &Proxy,
    round: usize,
) -> (&'static str, Disruption) {
    let (name, fault) = match round % 4 {
        0 => {
            // The restart restores values that were invalidated after the snapshot.
            server.run_command::<()>("SAVE");
            sleep(Duration::from_secs(3));
            server.kill();
            sleep_for_outage();
            server.restart();
            return ("restart from a snapshot", Disruption::Outage);
        }
        1 => ("closed connections", Fault::Disconnect),
        2 => ("dropped traffic", Fault::DropAllTraffic),
        _ => ("dropped pub/sub traffic", Fault::DropPubSubTraffic),
    };
    proxy.set_fault(fault);
    sleep_for_outage();
    proxy.set_fault(Fault::None);
    (name, Disruption::Outage)
}

fn disrupt_sentinel_group(group: &mut SentinelGroup, round: usize) -> (&'static str, Disruption) {
    group.wait_for_replica();
    if round.is_multiple_of(2) {
        group.fail_over();
        return ("planned failover", Disruption::Maintenance);
    }
    let old_primary = group.find_primary();
    group.servers[old_primary].kill();
    wait_until("the replica is promoted", || group.find_primary() != old_primary);
    group.servers[old_primary].restart();
    ("unplanned failover", Disruption::Outage)
}

fn disrupt_cluster(cluster: &mut Cluster, round: usize) -> (&'static str, Disruption) {
    let channel_slot = cluster.get_slot(&format!("{NAMESPACE}:changes"));
    let channel_owner = cluster.find_owner(channel_slot);
    match round % 5 {
        0 => {
            let target_index =
                std::iter::repeat_with(|| cluster.find_owner(random_range(0..16_384)))
                    .find(|index| *index != channel_owner)
                    .expect("the iterator is infinite");
            let random_slots = (0..RESHARDED_SLOT_COUNT).map(|_| random_range(0..16_384));
            for slot in random_slots.chain([channel_slot, cluster.get_slot("soak:spawned:all")]) {
                cluster.move_slot(slot, target_index);
            }
            ("resharding", Disruption::Maintenance)
        }
        1 => {
            let new_index = cluster.add_node();
            for target_index in [new_index, channel_owner] {
                cluster.move_slot(channel_slot, target_index);
                sleep(Duration::from_secs(2));
            }
            cluster.remove_last_node();
            ("node addition and removal", Disruption::Maintenance)
        }
        2 => {
            let info: String = cluster.servers[channel_owner].run_command("INFO replication");
            let is_replica =
                |server: &&Server| info.contains(&format!("port={},", server.get_port()));
            let replica =
                cluster.servers.iter().find(is_replica).expect("each primary has a replica");
            replica.run_command::<()>("CLUSTER FAILOVER");
            wait_until("the replica is promoted", || {
                cluster.find_owner(channel_slot) != channel_owner
            });
            ("planned failover", Disruption::Maintenance)
        }
        operation => {
            cluster.servers[channel_owner].run_command::<()>("SAVE");
            sleep(Duration::from_secs(2));
            cluster.servers[channel_owner].kill();
            // The replica takes over after `cluster-node-timeout`, which is 3 s.
            let is_failover = operation == 3;
            sleep(Duration::from_millis(if is_failover { 7_000 } else { 200 }));
            cluster.servers[channel_owner].restart();
            cluster.wait_until_healthy();
            (
                if is_failover { "unplanned failover" } else { "restart from a snapshot" },
                Disruption::Outage,
            )
        }
    }
}
