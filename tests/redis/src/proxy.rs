use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use crate::{Server, find_free_port, wait_until};

/// The network fault that a [`Proxy`] injects.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    /// Forwards all traffic.
    #[default]
    None,
    /// Closes existing connections and new connections.
    Disconnect,
    /// Keeps connections open, but permanently discards the traffic of each one that is used.
    DropAllTraffic,
    /// Like `DropAllTraffic`, but only on pub/sub connections.
    DropPubSubTraffic,
    /// Delays every reply.
    DelayReplies(Duration),
    /// Blocks requests on command connections until the fault is replaced.
    BlockRequests,
    /// Blocks replies on command connections until the fault is replaced.
    BlockReplies,
    /// Blocks messages on pub/sub connections until the fault is replaced.
    BlockMessages,
    /// Like `BlockMessages`, but only from the first heartbeat on.
    BlockHeartbeats,
}

#[derive(Default)]
struct ProxyState {
    fault: Mutex<Fault>,
    sockets: Mutex<Vec<TcpStream>>,
}

#[derive(Default)]
struct Connection {
    is_subscribed: AtomicBool,
    is_discarding: AtomicBool,
}

/// A loopback proxy that injects faults between one node and Redis.
pub struct Proxy {
    port: u16,
    state: Arc<ProxyState>,
}

impl Proxy {
    /// Starts a proxy with no fault.
    pub fn start(server: &Server) -> Self {
        let (port, upstream_port) = (find_free_port(), server.get_port());
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let state = Arc::<ProxyState>::default();
        let weak = Arc::downgrade(&state);
        thread::spawn(move || accept_connections(&listener, upstream_port, &weak));
        Self { port, state }
    }

    /// Returns the port that the proxy listens on.
    pub fn get_port(&self) -> u16 {
        self.port
    }

    /// Returns the URL through which a node connects.
    pub fn get_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Replaces the fault.
    pub fn set_fault(&self, fault: Fault) {
        let mut current = self.state.fault.lock().unwrap();
        *current = fault;
        if fault == Fault::Disconnect {
            for socket in self.state.sockets.lock().unwrap().drain(..) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set_fault(Fault::Disconnect);
    }
}

fn accept_connections(listener: &TcpListener, upstream_port: u16, state: &Weak<ProxyState>) {
    for client in listener.incoming().flatten() {
        let Some(state) = state.upgrade() else { return };
        let fault = state.fault.lock().unwrap();
        let server = TcpStream::connect(("127.0.0.1", upstream_port));
        let (Ok(server), true) = (server, *fault != Fault::Disconnect) else {
            continue;
        };
        let connection = Arc::new(Connection::default());
        for (reader, writer, is_request_stream) in
            [(&client, &server, true), (&server, &client, false)]
        {
            writer.set_nodelay(true).unwrap();
            state.sockets.lock().unwrap().push(writer.try_clone().unwrap());
            let (reader, writer) = (reader.try_clone().unwrap(), writer.try_clone().unwrap());
            let (state, connection) = (Arc::clone(&state), Arc::clone(&connection));
            thread::spawn(move || {
                forward_traffic(reader, writer, is_request_stream, &state, &connection)
            });
        }
    }
}

fn forward_traffic(
    mut reader: TcpStream,
    mut writer: TcpStream,
    is_request_stream: bool,
    state: &ProxyState,
    connection: &Connection,
) {
    let get_fault = || *state.fault.lock().unwrap();
    let mut buffer = [0; 16_384];
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        let bytes = &buffer[..length];
        let contains_text =
            |text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        if is_request_stream && contains_text("SUBSCRIBE") {
            connection.is_subscribed.store(true, SeqCst);
        }
        match (get_fault(), is_request_stream, connection.is_subscribed.load(SeqCst)) {
            (Fault::DropAllTraffic, ..) | (Fault::DropPubSubTraffic, _, true) => {
                connection.is_discarding.store(true, SeqCst)
            }
            (Fault::DelayReplies(delay), false, _) => thread::sleep(delay),
            (blocking_fault @ Fault::BlockRequests, true, false)
            | (blocking_fault @ Fault::BlockReplies, false, false)
            | (blocking_fault @ Fault::BlockMessages, false, true) => {
                wait_until("the connection is unblocked", || get_fault() != blocking_fault);
            }
            (Fault::BlockHeartbeats, false, true) if contains_text(" heartbeat ") => {
                wait_until("the heartbeat is unblocked", || get_fault() != Fault::BlockHeartbeats);
            }
            _ => {}
        }
        if !connection.is_discarding.load(SeqCst) && writer.write_all(bytes).is_err() {
            break;
        }
    }
    let _ = writer.shutdown(Shutdown::Both);
}
