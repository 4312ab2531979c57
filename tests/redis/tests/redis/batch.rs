//! Batch functions on a distributed cache. Each value is the size of the chunk that loaded it.

use stampede_cached_redis_tests::{Fault, Proxy, Server, wait_until};

use crate::harness::{MockOrigin, count_entries_with_field, start_nodes, wait_for_stored_values};

fn get_socket_read_count(server: &Server) -> u64 {
    let info: String = server.run_command("INFO stats");
    let count = info.lines().find_map(|line| line.strip_prefix("total_reads_processed:"));
    count.unwrap().parse().unwrap()
}

#[test]
fn batch_makes_one_query_and_pipelines_its_reads() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    let keys: Vec<_> = (0..200).map(|key| key.to_string()).collect();
    let (command, expected) = (format!("get batch {}", keys.join(",")), ["200"; 200].join(","));
    assert_eq!(a.run_command(&command), expected);
    wait_for_stored_values(&server, 200);
    let initial_count = get_socket_read_count(&server);
    assert_eq!(b.run_command(&command), expected);
    let read_count = get_socket_read_count(&server) - initial_count;
    assert!(read_count < 50, "Redis read its sockets {read_count} times for 200 keys");
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn batch_acquires_every_lease_in_one_round_trip() {
    let (server, origin) = (Server::start(), MockOrigin::new());
    let proxy = Proxy::start(&server);
    let node = origin.connect_node(&proxy.get_url());
    // This loads the scripts, which would take a round trip of its own.
    node.run_command("get batch first");
    wait_for_stored_values(&server, 1);

    let keys = Vec::from_iter((0..200).map(|key| key.to_string()));
    proxy.set_fault(Fault::BlockReplies);
    // `refresh` omits the read that would precede the lease requests.
    let reply = node.send_command(&format!("refresh get batch {}", keys.join(",")));
    wait_until("every lease is acquired", || count_entries_with_field(&server, "lease:1") == 200);
    proxy.set_fault(Fault::None);
    assert_eq!(reply.wait(), ["200"; 200].join(","));
}

#[test]
fn batch_loads_its_leased_keys_before_waiting_for_others() {
    let (_server, origin, [a, b]) = start_nodes(&[]);
    origin.block_loads();
    let holder = a.send_command("get batch y");
    origin.wait_for_loads(1);
    let waiter = b.send_command("get batch x,y,z");
    origin.wait_for_loads(2);
    origin.unblock_loads();
    assert_eq!([holder.wait(), waiter.wait()], ["1", "2,1,2"]);
    assert_eq!(origin.get_load_count(), 2);
}

#[test]
fn lost_lease_leaves_no_other_key_of_the_batch_locked() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    origin.block_loads();
    let holder = a.send_command("get batch x,y,z");
    origin.wait_for_loads(1);
    b.run_command("get batch_invalidate x");
    origin.unblock_loads();
    assert_eq!(holder.wait(), "3,3,3");
    wait_for_stored_values(&server, 2);
    assert_eq!(b.run_command("get batch x,y,z"), "1,3,3");
}

#[test]
fn failed_chunk_releases_every_lease() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    origin.set_value("fail");
    assert_eq!(a.run_command("get batch x,y,z"), "the origin failed");
    wait_for_stored_values(&server, 0);
    origin.set_value("v1");
    assert_eq!(b.run_command("get batch x,y,z"), "3,3,3");
}
