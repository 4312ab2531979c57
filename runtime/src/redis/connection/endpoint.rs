//! Where Redis is: validates a [`Config`], and creates clients for the servers that it names.

use std::io;

use redis::io::tcp::TcpSettings;
use redis::{Client, ConnectionAddr, IntoConnectionInfo, RedisResult};

use crate::redis::config::{Config, InstallError, Servers};
use crate::redis::protocol::keyspace::is_valid_name;

pub(in crate::redis) struct Endpoint {
    pub(in crate::redis) kind: ServerKind,
    /// The credentials, database and TLS settings of every data server.
    template: Client,
}

pub(in crate::redis) enum ServerKind {
    Standalone,
    Sentinel { sentinels: Vec<Client>, service: String },
    Cluster { seeds: Vec<Address> },
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::redis) enum Address {
    /// The address in the standalone server's URL, which may be a Unix socket.
    Configured,
    Tcp(String, u16),
}

impl Address {
    /// Parses `host:port` from a Cluster node's reply. An empty host is that of `reporter`.
    pub(in crate::redis) fn parse(text: &str, reporter: &Client) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = if host.is_empty() { get_host_and_port(reporter)?.0 } else { host.to_owned() };
        Some(Self::Tcp(host, port.parse().ok()?))
    }
}

impl Endpoint {
    /// Validates every setting, with no I/O.
    pub(in crate::redis) fn new(config: &Config) -> Result<Self, InstallError> {
        if !config.namespace.split(':').all(is_valid_name) {
            // Not quoted: with the arguments swapped, it is the URL.
            return Err(InstallError::new(
                "the namespace is not a name; use letters, digits, `-`, `_`, `.` and an inner `:`",
            ));
        }
        for (name, value, min_ms) in
            [("deadline", config.deadline, 1), ("lease", config.lease, 100)]
        {
            if !(min_ms..=3_600_000).contains(&value.as_millis()) {
                return Err(InstallError::new(format!(
                    "the {name} is {value:?}; give one between {min_ms}ms and an hour"
                )));
            }
        }
        match &config.servers {
            Servers::Single(url) => {
                Ok(Self { kind: ServerKind::Standalone, template: create_client(config, url)? })
            }
            Servers::Sentinel(sentinels, primary) => {
                create_sentinel_endpoint(config, sentinels, primary)
            }
            Servers::Cluster(urls) => create_cluster_endpoint(config, urls),
        }
    }

    pub(in crate::redis) fn get_database(&self) -> i64 {
        self.template.get_connection_info().redis_settings().db()
    }

    pub(in crate::redis) fn create_client(&self, address: &Address) -> RedisResult<Client> {
        let info = self.template.get_connection_info().clone();
        let mut client_address = info.addr().clone();
        if let Address::Tcp(new_host, new_port) = address
            && let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
                &mut client_address
        {
            (*host, *port) = (new_host.clone(), *new_port);
        }
        Client::open(info.set_addr(client_address))
    }

    /// Fails if a server that reports `server_mode` needs another constructor of [`Config`].
    pub(in crate::redis) fn check_server_mode(&self, server_mode: Option<&str>) -> RedisResult<()> {
        let cause = match (server_mode, matches!(self.kind, ServerKind::Cluster { .. })) {
            (Some("cluster"), false) => "the server is a Cluster node; use `Config::cluster`",
            (Some("standalone"), true) => "the server is not a Cluster node; use `Config::new`",
            (Some("sentinel"), _) => "the server is a sentinel; use `Config::sentinel`",
            _ => return Ok(()),
        };
        Err(io::Error::other(cause).into())
    }
}

fn get_host_and_port(client: &Client) -> Option<(String, u16)> {
    match client.get_connection_info().addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Some((host.clone(), *port))
        }
        _ => None,
    }
}

fn create_sentinel_endpoint(
    config: &Config,
    urls: &[String],
    primary: &str,
) -> Result<Endpoint, InstallError> {
    let (sentinels, template) = (create_clients(config, urls)?, create_client(config, primary)?);
    let (service, _) = get_host_and_port(&template).ok_or_else(|| {
        InstallError::new("the primary's URL has no host; write redis://service-name")
    })?;
    Ok(Endpoint { kind: ServerKind::Sentinel { sentinels, service }, template })
}

fn create_cluster_endpoint(config: &Config, urls: &[String]) -> Result<Endpoint, InstallError> {
    let mut clients = create_clients(config, urls)?;
    let (first, mut seeds) = (clients[0].get_connection_info(), Vec::new());
    for client in &clients {
        let info = client.get_connection_info();
        let (settings, first_settings) = (info.redis_settings(), first.redis_settings());
        let cause = match get_host_and_port(client) {
            None => "a Cluster URL has no host; write redis://host:port",
            _ if settings.db() != 0 => "a Cluster URL names a database other than 0; remove it",
            _ if settings.username() != first_settings.username() => {
                "two Cluster URLs have a different user name; give all the same one"
            }
            _ if settings.password() != first_settings.password() => {
                "two Cluster URLs have a different password; give all the same one"
            }
            _ if is_tls(info) != is_tls(first) => {
                "only some Cluster URLs ask for TLS; give all the same scheme"
            }
            Some((host, port)) => {
                seeds.push(Address::Tcp(host, port));
                continue;
            }
        };
        return Err(InstallError::new(cause));
    }
    Ok(Endpoint { kind: ServerKind::Cluster { seeds }, template: clients.swap_remove(0) })
}

fn create_clients(config: &Config, urls: &[String]) -> Result<Vec<Client>, InstallError> {
    if urls.is_empty() {
        return Err(InstallError::new("the list of URLs is empty; give one"));
    }
    urls.iter().map(|url| create_client(config, url)).collect()
}

#[cfg_attr(not(feature = "redis-tls"), expect(unused_variables, reason = "only TLS has settings"))]
fn create_client(config: &Config, url: &str) -> Result<Client, InstallError> {
    let requires_tls = url.starts_with("rediss:") || url.starts_with("valkeys:");
    if requires_tls && !cfg!(feature = "redis-tls") {
        return Err(InstallError::new(
            "the URL asks for TLS; enable the cargo feature `redis-tls`",
        ));
    }
    let info = url.into_connection_info().map_err(|error| {
            // The client's detail may quote part of the URL; its summary is fixed text.
            let error = error.to_string();
            let cause = error.split(" - ").next().unwrap_or_default();
            InstallError::new(format!(
                "the URL is not valid ({cause}); write redis://[[user]:password@]host[:port][/database], \
                 with the password percent-encoded"
            ))
        })?;
    // Naming the client would need one more permission.
    let settings = info.redis_settings().clone().set_skip_set_lib_name();
    let info = info.set_redis_settings(settings).set_tcp_settings(get_tcp_settings());

    #[cfg(feature = "redis-tls")]
    if is_tls(&info) {
        // The client panics unless rustls has a default. This fails if the application chose one.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        return Client::build_with_tls(info, config.certificates.clone())
            .map_err(|error| InstallError::new(format!("bad certificate or key: {error}")));
    } else if config.certificates.root_cert.is_some() || config.certificates.client_tls.is_some() {
        return Err(InstallError::new(
            "certificates are given but a URL does not ask for TLS; begin it with rediss://",
        ));
    }
    Client::open(info).map_err(InstallError::new)
}

fn is_tls(info: &redis::ConnectionInfo) -> bool {
    matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. })
}

fn get_tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}
