//! An invalidation reaches the entries that were built from the invalidated data, in every process.

use stampede_cached_redis_tests::{Fault, Proxy, Server};

use crate::harness::{MockOrigin, sleep_ms, start_nodes, wait_for_stored_values, wait_for_stores};

/// The read of an outer function, and a write that concerns its inner function.
const CASES: [(&str, &str); 9] = [
    ("get page plain/k", "invalidate plain k"),
    ("get page plain/k", "invalidate_all plain"),
    ("get page plain/k", "expire plain k"),
    ("get page plain/k", "insert plain k v2"),
    ("get page plain/k", "refresh get plain k"),
    ("get page page/tagged/k", "invalidate_tag tag-k"),
    ("get page local/k", "invalidate_tag tag-k"),
    ("get page valued/k", "invalidate_tag value-v1"),
    ("get tagged_page tagged/k", "invalidate_tag every"),
];

#[test]
fn inner_write_reaches_outer_entry_in_builder_reader_and_new_process() {
    for (get, write_command) in CASES {
        let (server, origin, [writer, builder, reader]) = start_nodes(&[]);
        assert_eq!(builder.run_command(get), "v1");
        wait_for_stores(&server);
        origin.set_value("v2");
        assert_eq!(reader.run_command(get), "v1");
        assert_eq!(origin.get_load_count(), 1, "the outer entry is shared");

        writer.run_command(write_command);
        reader.wait_for_reply(get, "v2");
        builder.wait_for_reply(get, "v2");
        assert_eq!(
            origin.connect_node(&server.get_url()).run_command(get),
            "v2",
            "{write_command}"
        );
    }
}

#[test]
fn own_inner_write_reaches_copied_outer_entry_before_it_returns() {
    for (get, write_command) in CASES.into_iter().filter(|(_, write)| !write.starts_with("refresh"))
    {
        let (server, origin, [builder, reader]) = start_nodes(&[]);
        builder.run_command(get);
        wait_for_stores(&server);
        origin.set_value("v2");
        assert_eq!(reader.run_command(get), "v1");
        reader.run_command(&format!("unawaited {write_command}"));
        assert_eq!(reader.run_command(get), "v2", "{write_command}");
    }
}

#[test]
fn outer_value_built_from_outdated_inner_copy_is_not_shared() {
    for (get, write_command) in CASES {
        let (server, origin, [writer]) = start_nodes(&[]);
        let proxy = Proxy::start(&server);
        let builder = origin.connect_node(&proxy.get_url());
        let inner_path = get.rsplit(' ').next().unwrap();
        builder.run_command(&format!("get {}", inner_path.replacen('/', " ", 1)));
        wait_for_stores(&server);

        proxy.set_fault(Fault::BlockMessages);
        origin.set_value("v2");
        writer.run_command(write_command);
        wait_for_stores(&server);
        // Writes are delivered in order, so this one shows that a `refresh` has been announced.
        assert_eq!(writer.run_command("invalidate swr marker"), "delivered");
        assert_eq!(builder.run_command(get), "v1");
        sleep_ms(100);
        proxy.set_fault(Fault::None);
        wait_for_stores(&server);
        drop(builder);
        assert_eq!(
            origin.connect_node(&server.get_url()).run_command(get),
            "v2",
            "{write_command}"
        );
    }
}

#[test]
fn unrelated_write_retains_outer_entry() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command("get page tagged/k");
    wait_for_stores(&server);
    for write_command in
        ["invalidate tagged other", "invalidate_tag tag-other", "invalidate_all plain"]
    {
        a.run_command(write_command);
    }
    assert_eq!(b.run_command("get page tagged/k"), "v1");
    assert_eq!(b.run_command("stat page hits"), "1");
    assert_eq!(origin.get_load_count(), 1);
}

#[test]
fn dependency_outlives_inner_entry() {
    let (server, origin, [a, b]) = start_nodes(&[("TTL", "300")]);
    a.run_command("get local_page plain/k");
    a.run_command("get page plain/k");
    wait_for_stores(&server);
    sleep_ms(2_500);
    origin.set_value("v2");
    assert_eq!(
        [a.run_command("get local_page plain/k"), b.run_command("get page plain/k")],
        ["v1"; 2]
    );
    b.run_command("invalidate plain k");
    a.wait_for_reply("get local_page plain/k", "v2");
    a.wait_for_reply("get page plain/k", "v2");
}

#[test]
fn local_inner_key_invalidation_removes_outer_entry_from_redis() {
    let (server, origin, [a]) = start_nodes(&[]);
    a.run_command("get page local/k");
    wait_for_stored_values(&server, 1);
    origin.set_value("v2");
    a.run_command("invalidate local k");
    assert_eq!(a.run_command("get page local/k"), "v2");
}

#[test]
fn refresh_of_outer_entry_is_shared() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    assert_eq!(a.run_command("refresh get page plain/k"), "v1");
    wait_for_stored_values(&server, 2);
    a.run_command("invalidate swr marker");
    assert_eq!(b.run_command("get page plain/k"), "v1");
    assert_eq!((b.run_command("stat page hits"), origin.get_load_count()), ("1".to_owned(), 1));
}

#[test]
fn value_tag_invalidation_reaches_loaded_and_inserted_values() {
    for (is_function_called, write_command) in
        [(true, "get valued k"), (true, "insert valued k v1"), (false, "insert valued k v1")]
    {
        let (server, origin, [a, b]) = start_nodes(&[]);
        if is_function_called {
            a.run_command("get valued other");
        }
        a.run_command(write_command);
        wait_for_stores(&server);
        origin.set_value("v2");
        if is_function_called {
            assert_eq!(b.run_command("get valued k"), "v1");
        }
        assert_eq!(a.run_command("invalidate_tag value-v1"), "delivered");
        let new_node = origin.connect_node(&server.get_url());
        assert_eq!(new_node.run_command("get valued k"), "v2");
        b.wait_for_reply("get valued k", "v2");
    }
}

#[test]
fn local_cache_receives_tag_invalidation_also_if_message_was_missed() {
    let (server, origin) = (Server::start(), MockOrigin::new());
    let proxy = Proxy::start(&server);
    let (a, b) = (origin.connect_node(&server.get_url()), origin.connect_node(&proxy.get_url()));
    b.run_command("get local k");
    origin.set_value("v2");
    a.run_command("invalidate_tag tag-k");
    b.wait_for_reply("get local k", "v2");

    proxy.set_fault(Fault::Disconnect);
    origin.set_value("v3");
    a.run_command("invalidate_tag tag-k");
    proxy.set_fault(Fault::None);
    b.wait_for_reply("get local k", "v3");
}

#[test]
fn load_whose_value_tag_or_dependency_was_invalidated_is_not_shared() {
    for (get, write_command) in [
        ("get valued k", "invalidate_tag value-v1"),
        ("get page valued/k", "invalidate_tag value-v1"),
        ("get page local/k", "invalidate_tag tag-k"),
        ("get page plain/k", "invalidate plain k"),
    ] {
        for writer_index in [0, 1] {
            let (server, origin, nodes) = start_nodes::<2>(&[]);
            origin.block_loads();
            let earlier_call = nodes[0].send_command(get);
            origin.wait_for_loads(1);
            origin.set_value("v2");
            assert_eq!(nodes[writer_index].run_command(write_command), "delivered");
            origin.unblock_loads();
            earlier_call.wait();
            wait_for_stores(&server);
            let new_node = origin.connect_node(&server.get_url());
            assert_eq!(new_node.run_command(get), "v2", "{get}, writer {writer_index}");
        }
    }
}
