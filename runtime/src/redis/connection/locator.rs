//! Finds the current primaries of a standalone server, a Sentinel service or a Cluster.

use std::cmp::Reverse;
use std::io;
use std::time::{Duration, Instant};

use futures_util::future::select_ok;
use redis::{Client, Pipeline, RedisResult, Value, from_redis_value_ref};

use super::endpoint::{Address, Endpoint, ServerKind};
use super::node::Node;
use super::sentinel::{PrimaryReport, Sentinels};
use super::session::{Session, Topology};

/// How long a primary is used while no sentinel can confirm that it has not been replaced.
const MAX_SENTINEL_SILENCE: Duration = Duration::from_secs(5);

/// How often a Cluster's slots are read while no command is redirected.
const SLOT_REFRESH_INTERVAL: Duration = Duration::from_secs(2);

pub(in crate::redis) struct Locator {
    endpoint: &'static Endpoint,
    sentinels: Option<Sentinels>,
    /// The last topology that was found. Its nodes are seeds, since the configured ones may be gone.
    topology: Topology,
    sentinel_epoch: u64,
    confirmed_at: Instant,
    timeout: Duration,
}

impl Locator {
    pub(in crate::redis) fn start(endpoint: &'static Endpoint, timeout: Duration) -> Self {
        let sentinels = match &endpoint.kind {
            ServerKind::Sentinel { sentinels, service } => {
                Some(Sentinels::start(sentinels, service, timeout))
            }
            _ => None,
        };
        let (topology, confirmed_at) = (Topology::new(), Instant::now());
        Self { endpoint, sentinels, topology, sentinel_epoch: 0, confirmed_at, timeout }
    }

    /// Finds the topology for a new session.
    pub(in crate::redis) async fn find_topology(&mut self) -> RedisResult<&Topology> {
        if let Some(sentinels) = &mut self.sentinels {
            let reports = sentinels.poll_reports(self.timeout).await?;
            self.sentinel_epoch = 0;
            self.apply_reports(reports);
        } else if let ServerKind::Cluster { seeds } = &self.endpoint.kind {
            let mut addresses = Vec::from_iter(
                seeds.iter().chain(self.topology.iter().map(|(_, address)| address)),
            );
            addresses.sort();
            addresses.dedup();
            let mut queries = Vec::new();
            for address in addresses {
                let (node, timeout) =
                    (Node::new(self.endpoint.create_client(address)?), self.timeout);
                let endpoint = self.endpoint;
                queries.push(Box::pin(async move {
                    node.ensure_connected(timeout).await?;
                    endpoint.check_server_mode(node.get_server_mode())?;
                    query_slots(&node, timeout).await
                }));
            }
            self.topology = select_ok(queries).await?.0;
        } else {
            self.topology = vec![(0..=0, Address::Configured)];
        }
        self.confirmed_at = Instant::now();
        Ok(&self.topology)
    }

    /// Returns the topology if `session` has to be updated. The owner of `channel` is asked for slots.
    pub(in crate::redis) async fn find_new_topology(
        &mut self,
        session: &Session,
        channel: &str,
    ) -> RedisResult<Option<&Topology>> {
        let (previous_topology, was_redirected) =
            (self.topology.clone(), session.take_redirected_flag());
        if let Some(sentinels) = &mut self.sentinels {
            match sentinels.poll_reports(self.timeout).await {
                Ok(reports) => self.apply_reports(reports),
                Err(_) if self.confirmed_at.elapsed() < MAX_SENTINEL_SILENCE => return Ok(None),
                Err(error) => {
                    let cause =
                        format!("no sentinel has replied for {MAX_SENTINEL_SILENCE:?}: {error}");
                    return Err(io::Error::other(cause).into());
                }
            }
        } else if session.is_cluster()
            && (was_redirected || self.confirmed_at.elapsed() >= SLOT_REFRESH_INTERVAL)
        {
            self.topology = query_slots(&session.get_owner(channel), self.timeout).await?;
        } else {
            return Ok(None);
        }
        self.confirmed_at = Instant::now();
        Ok((was_redirected || self.topology != previous_topology).then_some(&self.topology))
    }

    /// Returns when a sentinel reports a step of a failover.
    pub(in crate::redis) async fn wait_for_event(&self) {
        match &self.sentinels {
            Some(sentinels) => sentinels.wait_for_event().await,
            None => std::future::pending().await,
        }
    }

    /// Returns the replica that the sentinels have selected for promotion, once for each failover.
    pub(in crate::redis) fn take_failover_candidate(&self) -> Option<Client> {
        self.endpoint.create_client(&self.sentinels.as_ref()?.take_candidate()?).ok()
    }

    /// Adopts the report with the highest epoch. Among equal epochs the current primary stays.
    fn apply_reports(&mut self, reports: Vec<PrimaryReport>) {
        let is_current =
            |address: &Address| self.topology.iter().any(|(_, current)| current == address);
        let best = reports
            .into_iter()
            .min_by_key(|report| Reverse((report.epoch, is_current(&report.address))));
        if let Some(best) = best.filter(|best| best.epoch >= self.sentinel_epoch) {
            (self.sentinel_epoch, self.topology) = (best.epoch, vec![(0..=0, best.address)]);
        }
    }
}

async fn query_slots(node: &Node, timeout: Duration) -> RedisResult<Topology> {
    let mut pipeline = Pipeline::new();
    pipeline.cmd("CLUSTER").arg("SLOTS");
    let reply = node.send_pipeline(&pipeline, timeout).await?.remove(0).extract_error()?;
    let parse_range = |range: &Value| {
        let [first_slot, last_slot, primary, ..] = range.as_sequence()? else { return None };
        let [host, port, ..] = primary.as_sequence()? else { return None };
        let host: Option<String> = from_redis_value_ref(host).ok()?;
        let port: u16 = from_redis_value_ref(port).ok()?;
        let address =
            Address::parse(&format!("{}:{port}", host.unwrap_or_default()), node.get_client())?;
        Some((
            from_redis_value_ref(first_slot).ok()?..=from_redis_value_ref(last_slot).ok()?,
            address,
        ))
    };
    let topology =
        Topology::from_iter(reply.as_sequence().unwrap_or_default().iter().filter_map(parse_range));
    if topology.is_empty() {
        let cause =
            "the node knows no slot assignments; create the cluster, or list one of its members";
        return Err(io::Error::other(cause).into());
    }
    Ok(topology)
}
