//! The storage format, and the handling of values that do not match it.

use stampede_cached_redis_tests::Server;

use crate::harness::{
    Node, count_entries_with_field, list_entry_keys, start_nodes, wait_for_stored_values,
};

const GET: &str = "get plain k";

#[test]
fn stored_keys_and_fields_match_format() {
    let (server, _origin, [a]) = start_nodes(&[]);
    a.run_command(GET);
    wait_for_stored_values(&server, 1);
    let entry = "test:plain:8e6980401ccd1893095caa379a6ded1a8f40974bb0d6ac2ddf7dffd0c6e4a75d";
    let mut keys: Vec<String> = server.run_command("KEYS *");
    keys.sort_by_key(String::len);
    assert_eq!(keys, ["test:plain:all", entry]);

    let value: Vec<u8> = server.run_command(&format!("HGET {entry} value:1"));
    assert_eq!(value[..10], *b"\x01\x00\0\0\0\0\x03\x93\x87\0");
    assert_eq!(value[18..], *b"\xa2v1");
    let stored: String = server.run_command(&format!("HGET {entry} stored:1"));
    let tag: String = server.run_command("GET test:plain:all");
    assert_eq!(Vec::from_iter(stored.split(' ').map(str::len)), [16, 13, 16]);
    assert!(stored.ends_with(&tag));
}

#[test]
fn similar_or_colliding_keys_have_separate_values() {
    let (_server, origin, [a, b]) = start_nodes(&[]);
    let keys = ["x:y|z", "x|y:z", "4|56", "45|6", "x", "x|"];
    for key in keys {
        origin.set_value(key);
        a.run_command(&format!("get pair {key}"));
    }
    origin.set_value("loaded again");
    assert_eq!(keys.map(|key| b.run_command(&format!("get pair {key}"))), keys);
}

#[test]
fn lossy_key_stays_local_and_receives_invalidations() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    assert_eq!(a.run_command("get lossy one"), "v1");
    origin.set_value("v2");
    assert_eq!(b.run_command("get lossy two"), "v2");
    assert!(list_entry_keys(&server).is_empty());
    assert_eq!(a.run_command("stat lossy unshared"), "1");
    a.wait_for_log("its key");
    assert_eq!(b.run_command("invalidate lossy one"), "delivered");
    a.wait_for_reply("get lossy one", "v2");
}

#[test]
fn corrupt_entry_is_counted_and_replaced() {
    let timing_bytes = [0x10; 16];
    let values = [
        b"corrupt".to_vec(),
        Vec::new(),
        [&[1, 0], &timing_bytes[..], b"\xa2v"].concat(),
        [&[0, 0], &timing_bytes[..], b"\xa2v1"].concat(),
        [&[1, 0], &timing_bytes[..], b"\x07"].concat(),
    ];
    let (server, origin, [a]) = start_nodes(&[]);
    a.run_command(GET);
    wait_for_stored_values(&server, 1);
    let entry = &list_entry_keys(&server)[0];
    let set_field = |field, bytes: &[u8]| redis::Cmd::hset(entry, field, bytes);
    let mut corrupting_commands =
        Vec::from_iter(values.iter().map(|bytes| set_field("value:1", bytes)));
    corrupting_commands.push(set_field("stored:1", b"corrupt"));
    corrupting_commands.push(redis::Cmd::set(entry, "not a hash"));

    for (load_count, command) in (2..).zip(corrupting_commands) {
        command.exec(&mut server.connect().unwrap()).unwrap();
        let [b, c] = origin.connect_nodes(&server.get_url(), &[]);
        origin.set_value("v2");
        assert_eq!(b.run_command(GET), "v2");
        assert_eq!(b.run_command("stat plain decode_failures"), "1");
        wait_for_stored_values(&server, 1);
        assert_eq!(c.run_command(GET), "v2");
        assert_eq!(origin.get_load_count(), load_count);
    }
}

#[test]
fn versions_have_separate_values_and_share_invalidations() {
    let (server, origin, [old]) = start_nodes(&[]);
    let new = origin.connect_node_with(&server.get_url(), &[("VERSION", "2")]);
    assert_eq!(old.run_command(GET), "v1");
    origin.set_value("v2");
    assert_eq!([new.run_command(GET), old.run_command(GET)], ["v2", "v1"]);
    wait_for_stored_values(&server, 1);
    assert_eq!(origin.connect_node(&server.get_url()).run_command(GET), "v1");

    origin.set_value("v3");
    old.run_command("invalidate plain k");
    new.wait_for_reply(GET, "v3");
    assert_eq!(old.run_command(GET), "v3");
    origin.set_value("v4");
    new.run_command("insert plain k inserted");
    old.wait_for_reply(GET, "v4");
}

#[test]
fn oversized_or_unencodable_value_stays_local() {
    let (server, origin, [a]) = start_nodes(&[]);
    for (expected_count, value) in (1..).zip(["huge", "unencodable"]) {
        origin.set_value(value);
        let get = format!("get plain {value}");
        assert_eq!([a.run_command(&get), a.run_command(&get)], [value; 2]);
        assert_eq!(origin.get_load_count(), expected_count);
        assert_eq!(a.run_command("stat plain unshared"), expected_count.to_string());
    }
    a.wait_for_log("max_value_size");
    assert_eq!(count_entries_with_field(&server, "value:1"), 0);
}

#[test]
fn unencodable_insert_invalidates_other_nodes() {
    let (_server, origin, [a, b]) = start_nodes(&[]);
    b.run_command(GET);
    origin.set_value("v2");
    a.run_command("insert plain k unencodable");
    b.wait_for_reply(GET, "v2");
}

#[test]
fn stored_none_is_miss_for_function_without_option() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    a.run_command("get row k");
    wait_for_stored_values(&server, 1);
    let encoded_none = [&[1, 1], &[0x10; 16][..]].concat();
    let command = redis::Cmd::hset(&list_entry_keys(&server)[0], "value:1", encoded_none);
    command.exec(&mut server.connect().unwrap()).unwrap();
    origin.set_value("v2");
    assert_eq!(b.run_command("get row k"), "v2");
}

#[test]
fn large_value_is_transferred_once_in_one_round_trip() {
    let (server, origin, [a, b]) = start_nodes(&[("INSTALL_RUNTIME", "none")]);
    let read_both_keys = |node: &Node| [GET, "get plain other"].map(|get| node.run_command(get));
    origin.set_value(&"x".repeat(1 << 20));
    assert_eq!(read_both_keys(&b), ["huge", "huge"]);
    wait_for_stored_values(&server, 2);
    origin.set_value("v2");

    server.run_command::<()>("CONFIG RESETSTAT");
    assert_eq!(read_both_keys(&a), ["huge", "huge"]);
    let info: String = server.run_command("INFO all");
    let sent_bytes = info.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:"));
    assert!(sent_bytes.unwrap().parse::<u64>().unwrap() < 5 << 19, "{sent_bytes:?}");
    assert!(info.contains("cmdstat_hmget:calls=2,"), "{info}");
}

#[test]
fn value_with_skipped_field_stays_local() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    origin.set_value("admin");
    assert_eq!(a.run_command("get account k"), "admin");
    assert!(!a.wait_for_log("decodes to an unequal value").contains("admin"));
    wait_for_stored_values(&server, 0);
    assert_eq!(b.run_command("get account k"), "admin");
}

#[test]
fn renamed_field_is_miss() {
    let (server, origin, [old, new]) = start_nodes(&[]);
    assert_eq!(old.run_command("get original_plan k"), r#"Some("v1")"#);
    wait_for_stored_values(&server, 1);
    assert_eq!(new.run_command("get renamed_plan k"), r#"Some("v1")"#);
    assert_eq!(origin.get_load_count(), 2);
    new.wait_for_log("a field that its type does not retain");
}

#[test]
fn scripts_pass_round_ttl_as_integer() {
    let (server, _origin, [a]) = start_nodes(&[("TTL", "100000000")]);
    a.run_command(GET);
    wait_for_stored_values(&server, 1);
    let key_ttl_ms: u64 = server.run_command(&format!("PTTL {}", list_entry_keys(&server)[0]));
    assert!((99_000_000..=100_000_000).contains(&key_ttl_ms), "{key_ttl_ms}");
    assert_eq!(a.run_command("stat plain errors"), "0");
}

/// Writes the keys of `format_1.txt`, with each store time changed to the present.
fn restore_format_1_fixture(server: &Server) {
    let (now_seconds, _): (u64, u64) = server.run_command("TIME");
    let mut pipeline = redis::pipe();
    for line in include_str!("format_1.txt").lines().skip(1) {
        match Vec::from_iter(line.split(' '))[..] {
            [key, token] => pipeline.set(key, token),
            [key, field, token, _, tag_tokens] => {
                pipeline.hset(key, field, format!("{token} {now_seconds}000 {tag_tokens}"))
            }
            [key, field, hex] => {
                let parse_byte = |index| u8::from_str_radix(&hex[2 * index..][..2], 16).unwrap();
                pipeline.hset(key, field, Vec::from_fn(hex.len() / 2, parse_byte))
            }
            _ => panic!("malformed fixture line `{line}`"),
        };
    }
    pipeline.exec(&mut server.connect().unwrap()).unwrap();
}

#[test]
fn every_entry_of_format_1_fixture_is_hit() {
    let (server, origin, [a]) = start_nodes(&[]);
    restore_format_1_fixture(&server);
    for (call, expected) in [
        ("plain k", "stored"),
        ("plain inserted", "stored"),
        ("tagged k", "stored"),
        ("negative k", "none"),
        ("row k", "Missing"),
        ("original_plan k", r#"Some("stored")"#),
    ] {
        assert_eq!(a.run_command(&format!("get {call}")), expected);
    }
    assert_eq!(origin.get_load_count(), 0);

    // The message of that commit names no database.
    let target = list_entry_keys(&server).into_iter().find(|key| key.contains("tagged")).unwrap();
    let message = format!("0000000000000001 invalidate {}", target.trim_start_matches("test:"));
    redis::cmd("PUBLISH")
        .arg("test:changes")
        .arg(message)
        .exec(&mut server.connect().unwrap())
        .unwrap();
    a.wait_for_reply("peek tagged k", "absent");
}
