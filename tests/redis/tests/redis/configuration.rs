//! Installation, credentials and TLS.

use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use stampede_cached::redis::{Config, install};
use stampede_cached::{Cache, stampede_cached};
use stampede_cached_redis_tests::{Server, find_free_port, wait_until};

use crate::harness::{
    MockOrigin, assert_cache_is_shared, count_entries_with_field, get_documented_acl_rule,
    start_nodes, wait_for_stored_values,
};

#[test]
fn invalid_config_error_names_cause_and_omits_password() {
    let url = "redis://:hunter2@127.0.0.1:1";
    let create_valid_config = || Config::new(url, "app");
    let create_config = |url| Config::new(url, "app");
    for (config, expected_cause) in [
        (create_config("http://:hunter2@127.0.0.1"), "the URL is not valid"),
        (create_config("redis://:hunter2@127.0.0.1:port"), "the URL is not valid"),
        (create_config("redis://:hunter2@127.0.0.1/first"), "database number"),
        (create_config("redis://127.0.0.1?protocol=hunter2"), "protocol"),
        (Config::new("app", url), "the namespace is not a name"),
        (Config::new(url, ""), "the namespace is not a name"),
        (Config::cluster([""; 0], "app"), "the list of URLs is empty"),
        (Config::cluster([url, "redis://127.0.0.1:2"], "app"), "different password"),
        (Config::sentinel([url], "unix:///hunter2", "app"), "has no host"),
        (create_valid_config().deadline(Duration::ZERO), "the deadline is 0ns"),
        (create_valid_config().lease(Duration::MAX), "the lease is"),
        (create_valid_config().root_certificates("pem"), "begin it with rediss://"),
        (
            create_config("rediss://:hunter2@127.0.0.1:1").client_certificate("a", "hunter2"),
            "bad certificate",
        ),
    ] {
        let debug_output = format!("{config:?}");
        let error = install(config).unwrap_err();
        assert!(error.to_string().contains(expected_cause), "{error}");
        assert!(!format!("{debug_output} {error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn distributed_cache_before_install_is_local_and_warns_once() {
    let (server, origin, [a]) = start_nodes(&[]);
    let b = origin.start_node(&server.get_url(), &[("LATE_INSTALL", "1")]);
    b.run_command("get plain k");
    b.run_command("get plain other");
    assert_eq!(b.run_command("stat plain link"), "NotInstalled");
    assert_eq!(b.wait_for_log("install").matches("install").count(), 1);
    origin.set_value("v2");
    a.run_command("invalidate plain k");

    assert_eq!(b.run_command("install"), "installed");
    assert!(b.run_command("install").contains("already installed"));
    b.wait_for_reply("get plain k", "v2");
    assert_cache_is_shared(&origin, &a, &b);
}

#[test]
#[should_panic(expected = "two live caches are named `duplicate`")]
fn duplicate_cache_name_panics() {
    let [first, second] = [(); 2].map(|()| Cache::<u8, u8>::distributed("duplicate"));
    first.peek(&1);
    second.peek(&1);
}

#[test]
fn dropping_cache_releases_its_name() {
    for value in 0..2 {
        let cache = Cache::<u8, u8>::distributed("reused");
        cache.insert(value, value);
        assert_eq!(cache.stats().entries, 1);
    }
}

#[tokio::test]
async fn isolation_allows_duplicate_cache_names() {
    let _guard = stampede_cached::isolate();
    let [first, second] = [(); 2].map(|()| Cache::<u8, u8>::distributed("isolated"));
    first.insert(1, 1);
    assert_eq!([first.stats().entries, second.stats().entries], [1, 0]);
}

#[tokio::test]
async fn prometheus_exports_redis_series_only_for_distributed_caches() {
    static SHARED: Cache<(), u8> = Cache::distributed("scraped");

    #[stampede_cached(ttl = "60s", name = "shared", cache = SHARED)]
    async fn get_shared() -> u8 {
        get_local().await
    }

    #[stampede_cached(ttl = "60s", name = "local")]
    async fn get_local() -> u8 {
        1
    }

    get_shared().await;
    let body = stampede_cached::prometheus::encode();
    assert!(body.contains(r#"stampede_cached_redis_events_total{cache="shared",event="hit"} 0"#));
    assert!(body.contains(r#"stampede_cached_redis_up{cache="shared"} 0"#));
    assert!(!body.contains(r#"stampede_cached_redis_up{cache="local"}"#));
}

#[test]
#[should_panic(expected = "letters, digits")]
fn cache_name_with_separator_panics() {
    let _ = Cache::<u8, u8>::distributed("users:{all}");
}

#[test]
fn url_supports_password_database_and_unix_socket() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket").display().to_string();
    let server = Server::start_with_config(&format!("requirepass p@ss\nunixsocket {socket}"));
    let origin = MockOrigin::new();
    let a = origin.connect_node(&format!("redis://:p%40ss@127.0.0.1:{}/3", server.get_port()));
    let b = origin.connect_node(&format!("unix://{socket}?pass=p%40ss&db=3"));
    assert_cache_is_shared(&origin, &a, &b);
}

#[test]
fn documented_acl_permits_all_commands_used() {
    let server = Server::start_with_config(&get_documented_acl_rule());
    let origin = MockOrigin::new();
    let url = format!("redis://test:secret@127.0.0.1:{}", server.get_port());
    let [a, b] = origin.connect_nodes(&url, &[]);
    origin.block_loads();
    let replies = [&a, &b].map(|node| node.send_command("get tagged k"));
    origin.wait_for_loads(1);
    wait_until("one node waits for the lease", || {
        count_entries_with_field(&server, "waiting") == 1
    });
    origin.unblock_loads();
    assert_eq!(replies.map(|reply| reply.wait()), ["v1"; 2]);
    wait_for_stored_values(&server, 1);
    assert_eq!(a.run_command("insert plain k v9"), "delivered");
    assert_cache_is_shared(&origin, &a, &b);
    assert!(server.run_command::<Vec<redis::Value>>("ACL LOG").is_empty());
}

#[test]
fn authentication_failure_is_logged_and_calls_load_locally() {
    let (server, origin) = (Server::start_with_config("requirepass right"), MockOrigin::new());
    for (credentials, expected_cause) in [(":hunter2@", "WRONGPASS"), ("", "NOAUTH")] {
        let url = format!("redis://{credentials}127.0.0.1:{}", server.get_port());
        let a = origin.start_node(&url, &[]);
        assert_eq!(a.run_command("get plain k"), "v1");
        let log = a.wait_for_log("Redis is unavailable");
        assert!(log.contains(expected_cause) && !log.contains("hunter2"), "{log}");
    }
}

#[test]
fn tls_verifies_server_and_presents_client_certificate() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let (root, leaf) = (authority.pem(), leaf.signed_by(&key, &authority).unwrap().pem());
    let key = key.serialize_pem();

    let (directory, port) = (tempfile::tempdir().unwrap(), find_free_port());
    let mut settings = format!("tls-port {port}\n");
    for (name, pem) in [("ca-cert", &root), ("cert", &leaf), ("key", &key)] {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        settings += &format!("tls-{name}-file {}\n", path.display());
    }
    let (_server, origin) = (Server::start_with_config(&settings), MockOrigin::new());
    let url = format!("rediss://127.0.0.1:{port}");
    let tls_settings = [("CERTIFICATE", &*leaf), ("KEY", &key), ("ROOT", &root)];
    let [a, b] = origin.connect_nodes(&url, &tls_settings);
    assert_cache_is_shared(&origin, &a, &b);

    let node_without_root = origin.start_node(&url, &tls_settings[..2]);
    node_without_root.wait_for_log("UnknownIssuer");
    assert_eq!(node_without_root.run_command("get plain k"), "second");
}

fn start_server_without_right(right: &str) -> (Server, String) {
    let rule = get_documented_acl_rule();
    assert!(rule.contains(right), "{rule}");
    let server = Server::start_with_config(&rule.replace(right, " "));
    let url = format!("redis://test:secret@127.0.0.1:{}", server.get_port());
    (server, url)
}

#[test]
fn missing_get_right_is_logged_and_does_not_invalidate_cache() {
    let ((server, url), origin) = (start_server_without_right(" +get "), MockOrigin::new());
    origin.connect_node(&server.get_url()).run_command("insert plain k stored");
    let restricted = origin.connect_node(&url);
    assert_eq!(restricted.run_command("get plain other"), "v1");
    assert_eq!(restricted.run_command("refresh get plain other"), "v1");
    assert_eq!(restricted.run_command("stat plain errors"), "2");
    assert!(restricted.wait_for_log("lacks an ACL right").contains("'get'"));
    assert_eq!(origin.connect_node(&server.get_url()).run_command("get plain k"), "stored");
}

#[test]
fn missing_info_right_or_heartbeat_channel_is_logged_and_sharing_works() {
    let rule =
        get_documented_acl_rule().replace(" +info ", " ").replace("&test:*", "&test:changes");
    let (server, origin) = (Server::start_with_config(&rule), MockOrigin::new());
    let [a, b] =
        origin.connect_nodes(&format!("redis://test:secret@127.0.0.1:{}", server.get_port()), &[]);
    a.wait_for_log("grant the ACL right `+info`");
    a.wait_for_log("grant the ACL right `&NAMESPACE:*`");
    assert_cache_is_shared(&origin, &a, &b);
}

#[test]
fn missing_publish_right_is_logged_and_state_is_down() {
    let ((_server, url), origin) = (start_server_without_right(" +publish "), MockOrigin::new());
    let a = origin.start_node(&url, &[]);
    assert!(a.wait_for_log("lacks an ACL right").contains("'publish'"));
    assert_eq!(a.run_command("link_state"), "Down");
}

#[test]
fn same_namespace_on_two_databases_is_independent() {
    let (server, origin, [a, b]) = start_nodes(&[]);
    let [c, d] = origin.connect_nodes(&format!("{}/1", server.get_url()), &[]);
    b.run_command("get plain k");
    d.run_command("get plain k");
    for (writer, peer, other_database_writer, other_database_reader) in
        [(&a, &b, &c, &d), (&c, &d, &a, &b)]
    {
        other_database_reader.run_command("get plain k");
        other_database_reader.run_command("get swr marker");
        assert_eq!(writer.run_command("invalidate plain k"), "delivered");
        peer.wait_for_reply("peek plain k", "absent");
        // Messages arrive in order, so the second shows that the first has.
        other_database_writer.run_command("invalidate swr marker");
        other_database_reader.wait_for_reply("peek swr marker", "absent");
        assert_eq!(other_database_reader.run_command("peek plain k"), "v1");
    }
}
