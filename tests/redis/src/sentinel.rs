use std::collections::HashMap;

use crate::{Server, wait_until};

/// A primary, its replica, and one sentinel that monitors them under the name `main`.
pub struct SentinelGroup {
    /// The initial primary and the initial replica.
    pub servers: [Server; 2],
    /// The only sentinel, whose quorum is 1.
    pub sentinel: Server,
}

impl SentinelGroup {
    /// Starts the group, and waits until it can fail over.
    pub fn start() -> Self {
        let primary = Server::start();
        let replica =
            Server::start_with_config(&format!("replicaof 127.0.0.1 {}", primary.get_port()));
        replica.wait_for_replication();
        let group =
            Self { sentinel: Server::start_sentinel(&primary), servers: [primary, replica] };
        group.wait_for_replica();
        group
    }

    /// Returns the index of the server that the sentinel names as the primary.
    pub fn find_primary(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinel.run_command("SENTINEL GET-MASTER-ADDR-BY-NAME main");
        self.servers.iter().position(|server| server.get_port() == port).unwrap()
    }

    /// Promotes the replica while the primary keeps running, and waits until the sentinel names it.
    pub fn fail_over(&self) {
        let old_primary = self.find_primary();
        self.sentinel.run_command::<()>("SENTINEL FAILOVER main");
        wait_until("the sentinel names the new primary", || self.find_primary() != old_primary);
    }

    /// Waits until the sentinel knows a synchronized replica.
    pub fn wait_for_replica(&self) {
        wait_until("the sentinel knows the replica", || {
            let replicas: Vec<HashMap<String, String>> =
                self.sentinel.run_command("SENTINEL REPLICAS main");
            replicas
                .iter()
                .any(|replica| replica["master-link-status"] == "ok" && replica["flags"] == "slave")
        });
    }
}
