use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Process, wait_until};

/// `$REDIS_SERVER`, or else Redis or Valkey from `PATH`.
static SERVER_PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let configured_program = std::env::var("REDIS_SERVER").ok();
    let is_executable = |program: &&str| Command::new(program).arg("--version").output().is_ok();
    let find_program = || ["redis-server", "valkey-server"].into_iter().find(is_executable);
    configured_program
        .or_else(|| find_program().map(String::from))
        .expect("found no redis-server or valkey-server; install one, or run scripts/test")
});

/// Returns a free loopback port whose cluster bus port (10,000 higher) is also free.
///
/// The port is below the ephemeral range, so it stays free while its server restarts.
pub fn find_free_port() -> u16 {
    static ATTEMPT_COUNT: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id().wrapping_mul(613) % 10_000;
        let port =
            10_000 + ((offset + ATTEMPT_COUNT.fetch_add(1, Ordering::Relaxed)) % 10_000) as u16;
        let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
        if is_free(port) && is_free(port + 10_000) {
            return port;
        }
    }
}

/// A Redis or Valkey server on loopback, which is killed on drop.
pub struct Server {
    process: Option<Process>,
    directory: TempDir,
    port: u16,
    arguments: &'static [&'static str],
}

impl Server {
    /// Starts an empty server with the default persistence: snapshots, and no append-only file.
    pub fn start() -> Self {
        Self::start_with_config("")
    }

    /// Starts a server with `settings` appended to its configuration file.
    pub fn start_with_config(settings: &str) -> Self {
        Self::start_with_arguments(settings, &[])
    }

    /// Starts a sentinel that monitors `primary` under the name `main`.
    pub fn start_sentinel(primary: &Self) -> Self {
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 3000",
            primary.port
        );
        Self::start_with_arguments(&settings, &["--sentinel"])
    }

    fn start_with_arguments(settings: &str, arguments: &'static [&'static str]) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), find_free_port());
        let replication = if arguments.is_empty() { "repl-diskless-sync-delay 0" } else { "" };
        let config_text = format!("bind 127.0.0.1\nport {port}\n{replication}\n{settings}\n");
        std::fs::write(directory.path().join("server.conf"), config_text).unwrap();
        let mut server = Self { process: None, directory, port, arguments };
        server.restart();
        server
    }

    /// Kills the server if it runs, and starts it on the same port.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(&*SERVER_PROGRAM);
        command.arg(self.directory.path().join("server.conf"));
        command.args(self.arguments).current_dir(&self.directory);
        self.process = Some(Process::start(&mut command, drop));
        wait_until("the server listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    /// Kills the server with `SIGKILL`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends a signal by name, such as `STOP`, to the running server.
    pub fn send_signal(&self, name: &str) {
        self.process.as_ref().expect("the server runs").send_signal(name);
    }

    /// Waits until this replica is synchronized with its primary.
    pub fn wait_for_replication(&self) {
        wait_until("the replica is synchronized", || {
            self.run_command::<String>("INFO replication").contains("master_link_status:up")
        });
    }

    /// Returns how often the server has run `command_name` since `CONFIG RESETSTAT`.
    pub fn get_call_count(&self, command_name: &str) -> u64 {
        let info: String = self.run_command("INFO commandstats");
        let statistics = info.split_once(&format!("cmdstat_{command_name}:calls="));
        statistics.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
    }

    /// Returns the port that the server listens on.
    pub fn get_port(&self) -> u16 {
        self.port
    }

    /// Returns the server's URL, without credentials.
    pub fn get_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Opens a new connection.
    pub fn connect(&self) -> RedisResult<redis::Connection> {
        redis::Client::open(self.get_url())?.get_connection()
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn run_command<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        let reply = redis::Cmd::new().arg(words).query(&mut self.connect().unwrap());
        reply.unwrap_or_else(|error| panic!("`{command}` failed: {error}"))
    }
}
