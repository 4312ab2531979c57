use redis::{Connection, Value};

use crate::{Server, wait_until};

const SLOT_COUNT: usize = 16_384;

/// A Redis Cluster on loopback.
pub struct Cluster {
    /// The initial primaries, and then the nodes that were added.
    pub servers: Vec<Server>,
    settings: String,
}

impl Cluster {
    /// Starts `primary_count` primaries with equal shares of the slots, each with `settings`.
    pub fn start(primary_count: usize, settings: &str) -> Self {
        let settings = format!("cluster-enabled yes\ncluster-node-timeout 3000\n{settings}");
        let servers = Vec::from_fn(primary_count, |_| Server::start_with_config(&settings));
        for (index, server) in servers.iter().enumerate() {
            let [start, end] = [index, index + 1].map(|index| index * SLOT_COUNT / primary_count);
            server.run_command::<()>(&format!("CLUSTER ADDSLOTSRANGE {start} {}", end - 1));
            server.run_command::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        let cluster = Self { servers, settings };
        (1..primary_count).for_each(|index| cluster.introduce_node(index));
        cluster.wait_until_healthy();
        cluster
    }

    /// Returns the URL of every node, separated by commas.
    pub fn get_urls(&self) -> String {
        Vec::from_iter(self.servers.iter().map(Server::get_url)).join(",")
    }

    /// Adds a primary that has no slots, and returns its index.
    pub fn add_node(&mut self) -> usize {
        self.servers.push(Server::start_with_config(&self.settings));
        self.introduce_node(self.servers.len() - 1);
        self.wait_until_healthy();
        self.servers.len() - 1
    }

    /// Adds a replica of the node at `primary_index`, and returns its index.
    pub fn add_replica(&mut self, primary_index: usize) -> usize {
        let (index, primary_id) = (self.add_node(), self.get_id(primary_index));
        self.servers[index].run_command::<()>(&format!("CLUSTER REPLICATE {primary_id}"));
        self.servers[index].wait_for_replication();
        self.wait_until_all_report("CLUSTER NODES", &format!("slave {primary_id}"));
        // A replica that has received nothing is not eligible for failover.
        self.servers[primary_index].run_command::<()>("FUNCTION FLUSH");
        index
    }

    /// Makes the other nodes forget the last node, which has no slots, and resets it, as
    /// `redis-cli --cluster del-node` does. The returned server keeps running.
    pub fn remove_last_node(&mut self) -> Server {
        let id = self.get_id(self.servers.len() - 1);
        let removed = self.servers.pop().unwrap();
        for server in &self.servers {
            // A newer server may have learned of the removal from another node.
            let _ =
                redis::cmd("CLUSTER").arg("FORGET").arg(&id).exec(&mut server.connect().unwrap());
        }
        removed.run_command::<()>("CLUSTER RESET SOFT");
        removed
    }

    /// Returns the slot of a key or channel.
    pub fn get_slot(&self, key: &str) -> usize {
        self.servers[0].run_command(&format!("CLUSTER KEYSLOT {key}"))
    }

    /// Returns the index of the primary that has `slot`, according to the first node.
    pub fn find_owner(&self, slot: usize) -> usize {
        let ranges: Vec<Vec<Value>> = self.servers[0].run_command("CLUSTER SLOTS");
        let to_number = |value: &Value| redis::from_redis_value_ref::<usize>(value).unwrap();
        let range = ranges
            .iter()
            .find(|range| (to_number(&range[0])..=to_number(&range[1])).contains(&slot));
        let port = to_number(&range.unwrap()[2].as_sequence().unwrap()[1]);
        self.servers.iter().position(|server| usize::from(server.get_port()) == port).unwrap()
    }

    /// Makes the owner of `slot` redirect the keys that it lacks to the node at `target_index`.
    pub fn begin_migration(&self, slot: usize, target_index: usize) {
        let source_index = self.find_owner(slot);
        let (source, target) = (&self.servers[source_index], &self.servers[target_index]);
        let (source_id, target_id) = (self.get_id(source_index), self.get_id(target_index));
        target.run_command::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
        source.run_command::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
    }

    /// Moves `slot` and its keys to the node at `target_index`, as `redis-cli --cluster reshard` does.
    pub fn move_slot(&self, slot: usize, target_index: usize) {
        let source_index = self.find_owner(slot);
        if source_index == target_index {
            return;
        }
        let (source, target) = (&self.servers[source_index], &self.servers[target_index]);
        let target_id = self.get_id(target_index);
        self.begin_migration(slot, target_index);
        while let keys =
            source.run_command::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 100"))
            && !keys.is_empty()
        {
            let port = target.get_port();
            source.run_command::<()>(&format!(
                "MIGRATE 127.0.0.1 {port}  0 10000 REPLACE KEYS {}",
                keys.join(" ")
            ));
        }
        let assign_slot = |mut connection: Connection| {
            redis::cmd("CLUSTER")
                .arg("SETSLOT")
                .arg(slot)
                .arg("NODE")
                .arg(&target_id)
                .exec(&mut connection)
        };
        assign_slot(target.connect().unwrap()).unwrap();
        for server in [source].into_iter().chain(&self.servers) {
            // A replica rejects the command, and learns the assignment by gossip.
            let _ = assign_slot(server.connect().unwrap());
        }
        wait_until("the slot has its new owner", || self.find_owner(slot) == target_index);
    }

    /// Waits until every node reports that the cluster is available.
    pub fn wait_until_healthy(&self) {
        self.wait_until_all_report("CLUSTER INFO", "cluster_state:ok");
    }

    fn get_id(&self, index: usize) -> String {
        self.servers[index].run_command("CLUSTER MYID")
    }

    fn introduce_node(&self, index: usize) {
        let (node, node_id) = (&self.servers[index], self.get_id(index));
        for server in &self.servers[..index] {
            node.run_command::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", server.get_port()));
        }
        for (other_index, other) in self.servers[..index].iter().enumerate() {
            for (server, id) in [(other, &node_id), (node, &self.get_id(other_index))] {
                wait_until("the nodes have met", || {
                    server.run_command::<String>("CLUSTER NODES").contains(id)
                });
            }
        }
    }

    fn wait_until_all_report(&self, command: &str, expected_text: &str) {
        for server in &self.servers {
            let description = format!("`{command}` contains `{expected_text}`");
            wait_until(&description, || {
                server.run_command::<String>(command).contains(expected_text)
            });
        }
    }
}
