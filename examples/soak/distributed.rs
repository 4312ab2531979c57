//! Two nodes that share a real Redis, with injected faults and topology changes.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::random_range;
use stampede_cached::redis::{self, LinkState};

use crate::deployment::{Deployment, Disruption, Topology};
use crate::event::{Event, SECOND, Timestamp, get_wall_time};
use crate::record_node;

/// How long a node may keep its entries after it reconnects.
const RESYNC_WINDOW: Timestamp = 5 * SECOND;

/// Runs the nodes to completion. The injected faults are appended to the first node's events.
pub(crate) fn record_nodes(topology: Topology, time: Duration) -> Result<Vec<Vec<Event>>> {
    let mut deployment = Deployment::start(topology);
    let nodes = deployment.get_node_urls().map(|url| thread::spawn(|| record_node(Some(url))));

    let (end, mut fault_events) = (Instant::now() + time, Vec::new());
    for round in 0.. {
        // Most writes must occur outside fault intervals, where the shorter delivery deadline applies.
        let fault_free_duration = Duration::from_secs(random_range(15..25));
        if Instant::now() + fault_free_duration >= end {
            break;
        }
        sleep(fault_free_duration);
        let started_at = get_wall_time();
        let (name, disruption) = deployment.run_operation(round);
        println!("{name}, from {started_at} to {}", get_wall_time());
        fault_events.push(Event::FaultInjected);
        if disruption == Disruption::Outage {
            fault_events.push(Event::FaultInterval {
                started_at,
                ended_at: get_wall_time() + RESYNC_WINDOW,
            });
        }
    }
    let nodes = nodes.into_iter().map(|node| node.join().expect("recording does not panic"));
    let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
    nodes[0].extend(fault_events);
    Ok(nodes)
}

/// Connects to Redis, and reports each interval in which the state is not `Up` or the process stalls.
pub(crate) fn connect_to_redis(topology: Topology, urls: &str) -> Result<()> {
    redis::install(topology.create_config(urls))?;
    let (mut previous_time, mut previous_state) = (get_wall_time(), LinkState::Connecting);
    thread::spawn(move || {
        loop {
            sleep(Duration::from_millis(20));
            let (current_time, current_state) = (get_wall_time(), redis::link_state());
            // A stall delays messages. A long one could also hide a disconnection from this thread.
            let poll_gap = current_time.saturating_sub(previous_time);
            let is_connected = |state| matches!(state, LinkState::Up | LinkState::Slow);
            if !is_connected(previous_state) || !is_connected(current_state) || poll_gap > SECOND {
                Event::FaultInterval {
                    started_at: previous_time,
                    ended_at: current_time + RESYNC_WINDOW,
                }
                .write_line();
            } else if current_state == LinkState::Slow || poll_gap > SECOND / 4 {
                Event::FaultInterval { started_at: previous_time, ended_at: current_time }
                    .write_line();
            }
            (previous_time, previous_state) = (current_time, current_state);
        }
    });
    Ok(())
}
