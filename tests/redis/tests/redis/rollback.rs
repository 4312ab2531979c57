//! A server that has lost writes does not serve the values that those writes invalidated.

use stampede_cached_redis_tests::Server;

use crate::harness::{MockOrigin, start_nodes, wait_for_stored_values};

const GET: &str = "get tagged k";

#[test]
fn restart_from_snapshot_does_not_restore_invalidated_value() {
    for write_command in ["invalidate tagged k", "invalidate_tag tag-k", "invalidate_all tagged"] {
        let (mut server, origin, [a]) = start_nodes(&[]);
        a.run_command(GET);
        wait_for_stored_values(&server, 1);
        server.run_command::<()>("SAVE");
        origin.set_value("v2");
        assert_eq!(a.run_command(write_command), "delivered");
        // A running process would replay its invalidation.
        drop(a);
        server.restart();

        let [b, c] = origin.connect_nodes(&server.get_url(), &[]);
        wait_for_stored_values(&server, 1);
        assert_eq!([b.run_command(GET), c.run_command(GET)], ["v2"; 2], "{write_command}");
        assert_eq!(origin.connect_node(&server.get_url()).run_command(GET), "v2");
        assert_eq!(origin.get_load_count(), 2, "one reload serves every process");
    }
}

#[test]
fn restart_from_truncated_append_only_file_does_not_restore_inserted_value() {
    let (mut server, origin) =
        (Server::start_with_config("appendonly yes\nappendfsync always"), MockOrigin::new());
    let a = origin.connect_node(&server.get_url());
    assert_eq!(a.run_command("insert plain k old"), "delivered");
    server.run_command::<()>("CONFIG SET appendonly no");
    assert_eq!(a.run_command("invalidate plain k"), "delivered");
    drop(a);
    server.restart();
    let b = origin.connect_node(&server.get_url());
    wait_for_stored_values(&server, 1);
    assert_eq!(b.run_command("get plain k"), "v1");
}

#[test]
fn second_promotion_without_restart_does_not_restore_invalidated_value() {
    let (server, origin, [a]) = start_nodes(&[]);
    let replica = Server::start_with_config(&format!("replicaof 127.0.0.1 {}", server.get_port()));
    replica.wait_for_replication();
    drop(a);
    let a = origin.connect_node(&server.get_url());
    a.run_command(GET);
    wait_for_stored_values(&replica, 1);
    replica.run_command::<()>("REPLICAOF NO ONE");
    origin.set_value("v2");
    assert_eq!(a.run_command("invalidate tagged k"), "delivered");
    drop(a);

    server.run_command::<()>(&format!("REPLICAOF 127.0.0.1 {}", replica.get_port()));
    server.wait_for_replication();
    server.run_command::<()>("REPLICAOF NO ONE");
    wait_for_stored_values(&server, 1);
    assert_eq!(origin.connect_node(&server.get_url()).run_command(GET), "v2");
}
