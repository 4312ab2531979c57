//! The settings that the application passes to `install`.

use std::fmt;
use std::time::{Duration, Instant};

/// How many times `deadline` a request may wait behind replies that keep arriving.
const MAX_QUEUE_FACTOR: u32 = 10;

/// Where Redis is, and how long to wait for it. [`install`](super::install) checks it.
///
/// ```
/// use std::time::Duration;
/// use stampede_cached::redis::Config;
///
/// let config = Config::new("redis://app:secret@cache.internal:6379/0", "shop")
///     .deadline(Duration::from_millis(50));
/// assert!(!format!("{config:?}").contains("secret"));
/// ```
#[derive(Clone)]
#[must_use = "pass it to `install`"]
pub struct Config {
    pub(super) servers: Servers,
    pub(super) namespace: String,
    pub(super) deadline: Duration,
    pub(super) lease: Duration,
    pub(super) max_value_size: usize,
    #[cfg(feature = "redis-tls")]
    pub(super) certificates: redis::TlsCertificates,
}

#[derive(Clone)]
pub(super) enum Servers {
    Single(String),
    Sentinel(Vec<String>, String),
    Cluster(Vec<String>),
}

impl Config {
    /// One server, at `redis://[[user]:password@]host[:port][/database]`, `rediss://..` for TLS, or
    /// `unix:///path`.
    ///
    /// `namespace` begins every key and the channel's name. Processes share what they cache exactly
    /// when they have the same one.
    pub fn new(url: impl Into<String>, namespace: impl Into<String>) -> Self {
        Self::with(Servers::Single(url.into()), namespace.into())
    }

    /// The primary that `sentinels` watch. `primary` is a URL with the service's name as its host; it
    /// gives the credentials, the database and TLS.
    ///
    /// ```
    /// # use stampede_cached::redis::Config;
    /// let sentinels = ["redis://s1:26379", "redis://s2:26379", "redis://s3:26379"];
    /// let config = Config::sentinel(sentinels, "redis://:secret@mymaster", "shop");
    /// ```
    pub fn sentinel(
        sentinels: impl IntoIterator<Item: Into<String>>,
        primary: impl Into<String>,
        namespace: impl Into<String>,
    ) -> Self {
        let sentinels = sentinels.into_iter().map(Into::into).collect();
        let servers = Servers::Sentinel(sentinels, primary.into());
        Self::with(servers, namespace.into())
    }

    /// A Redis Cluster. At least one of `nodes` must be reachable; the rest are discovered.
    ///
    /// ```
    /// # use stampede_cached::redis::Config;
    /// let config = Config::cluster(["redis://n1:6379", "redis://n2:6379"], "shop");
    /// ```
    pub fn cluster(
        nodes: impl IntoIterator<Item: Into<String>>,
        namespace: impl Into<String>,
    ) -> Self {
        let nodes = nodes.into_iter().map(Into::into).collect();
        Self::with(Servers::Cluster(nodes), namespace.into())
    }

    fn with(servers: Servers, namespace: String) -> Self {
        Self {
            servers,
            namespace,
            deadline: Duration::from_millis(100),
            lease: Duration::from_secs(5),
            max_value_size: 8 << 20,
            #[cfg(feature = "redis-tls")]
            certificates: redis::TlsCertificates { client_tls: None, root_cert: None },
        }
    }

    /// The response timeout: how long Redis may be silent before a call loads without it. The default
    /// is 100 ms.
    ///
    /// A call that is queued behind replies that keep arriving waits up to ten times this long.
    #[doc(alias = "response_timeout")]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// How long others wait for a process that died while loading. The default is 5 s.
    ///
    /// A live process renews its lease, so this need not cover the load.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// The largest encoded value to share, in bytes; a larger one stays in its process. The default
    /// is 8 MiB.
    pub fn max_value_size(mut self, bytes: usize) -> Self {
        self.max_value_size = bytes;
        self
    }

    /// Trusts the authorities in this PEM text in place of the system's.
    #[cfg(feature = "redis-tls")]
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.root_cert = Some(pem.into());
        self
    }

    /// Presents this PEM certificate chain and key to a server that asks for one.
    #[cfg(feature = "redis-tls")]
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client_tls =
            Some(redis::ClientTlsConfig { client_cert: chain.into(), client_key: key.into() });
        self
    }

    /// Returns when a request that starts now is abandoned, even if Redis is not silent.
    pub(super) fn get_request_expiry(&self) -> Instant {
        Instant::now() + self.deadline * MAX_QUEUE_FACTOR
    }

    /// Returns how long a background command waits for a reply before the connection counts as lost.
    pub(super) fn get_background_timeout(&self) -> Duration {
        self.deadline.max(Duration::from_secs(1))
    }
}

/// Shows no URL, nor the namespace, which is one if the arguments were swapped.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("deadline", &self.deadline)
            .field("lease", &self.lease)
            .field("max_value_size", &self.max_value_size)
            .finish_non_exhaustive()
    }
}

/// Why [`install`](super::install) failed. The message names the cause and never shows a password.
#[derive(Clone, Debug)]
pub struct InstallError(String);

impl InstallError {
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Display for InstallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot set up Redis: {}", self.0)
    }
}

impl std::error::Error for InstallError {}
