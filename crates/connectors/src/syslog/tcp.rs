//! A connection to a server, and what can be known of how much the server has read.
//!
//! Syslog has no acknowledgement, and TCP's own only says that the other kernel has the bytes. But a program that
//! closes a socket with bytes unread, or gets more afterwards, resets the connection. So if both ends close it with
//! no reset, the program has read everything.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fishweir_event::Fault;
use fishweir_net::rustls::pki_types::ServerName;
use fishweir_net::rustls::{self, ClientConfig, ClientConnection};

use super::first_working;
use crate::Endpoint;
use crate::fault::misconfigured;
use crate::roots::client_config;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server may take to read, or to close.
const STALL_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a connection that was kept open waits for the server when the pipeline ends.
const LAST_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Tcp {
    endpoint: Endpoint,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// Whether each flush closes the connection, to learn that the server has read it all.
    pub(super) confirms: bool,
    connection: Option<Connection>,
    has_unflushed: bool,
}

impl Tcp {
    pub(super) fn new(endpoint: &Endpoint) -> Result<Self, Fault> {
        let name = ServerName::try_from(endpoint.host.clone())
            .map_err(|_| misconfigured("the host is neither a name nor an address"));
        let tls = match &endpoint.tls {
            Some(tls) => Some((Arc::new(client_config(tls)?), name?)),
            None => None,
        };
        Ok(Self { endpoint: endpoint.clone(), tls, confirms: true, connection: None, has_unflushed: false })
    }

    pub(super) fn disconnect(&mut self) {
        (self.connection, self.has_unflushed) = (None, false);
    }

    pub(super) fn send(&mut self, frames: &[u8]) -> io::Result<()> {
        if !self.has_unflushed {
            // The server may have closed an idle connection, and the first write to it would still succeed.
            self.connection.take_if(|connection| connection.check_open().is_err());
        }
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect()?,
        };
        self.has_unflushed = true;
        self.connection.insert(connection).write(frames).map_err(timed_out("the server has stopped reading"))
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.has_unflushed) {
            return Ok(());
        }
        match self.connection.take_if(|_| self.confirms) {
            Some(connection) => connection.close(STALL_TIMEOUT).map_err(timed_out(
                "the server has stopped reading, or never closes a connection and so needs confirm=false",
            )),
            None => self.connection.as_mut().map_or(Ok(()), Connection::check_open),
        }
    }

    fn connect(&self) -> io::Result<Connection> {
        let mut socket =
            first_working(&self.endpoint, |it| TcpStream::connect_timeout(&it, CONNECT_TIMEOUT))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
        socket.set_write_timeout(Some(STALL_TIMEOUT))?;
        let Some((config, name)) = self.tls.clone() else { return Ok(Connection { socket, tls: None }) };
        let mut tls = ClientConnection::new(config, name).map_err(io::Error::other)?;
        while tls.is_handshaking() {
            tls.complete_io(&mut socket).map_err(timed_out("the server does not answer TLS"))?;
        }
        Ok(Connection { socket, tls: Some(tls) })
    }
}

/// Closing at once would discard what is unsent, if the server has sent anything that is unread.
impl Drop for Tcp {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|_| !self.has_unflushed) {
            let _ = connection.close(LAST_CLOSE_TIMEOUT);
        }
    }
}

fn timed_out(meaning: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => io::Error::new(ErrorKind::TimedOut, meaning),
        _ => error,
    }
}

struct Connection {
    socket: TcpStream,
    tls: Option<ClientConnection>,
}

impl Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.socket.write_all(bytes) };
        let mut stream = rustls::Stream::new(tls, &mut self.socket);
        stream.write_all(bytes).and_then(|()| stream.flush())
    }

    /// Discards what the server has sent, and returns whether it may send more. A TLS alert is an error.
    fn read(&mut self) -> io::Result<bool> {
        let mut buffer = [0; 4096];
        let read = match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(&mut buffer),
            None => self.socket.read(&mut buffer),
        };
        match read {
            // Many servers close with no `close_notify`.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
            read => read.map(|bytes| bytes > 0),
        }
    }

    fn check_open(&mut self) -> io::Result<()> {
        self.socket.set_nonblocking(true)?;
        match self.read() {
            Ok(false) => Err(io::Error::other("the server closed the connection")),
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => self.socket.set_nonblocking(false),
        }
    }

    /// Succeeds only if the server has read everything.
    fn close(mut self, timeout: Duration) -> io::Result<()> {
        let deadline = Instant::now() + timeout;
        let in_time =
            || if Instant::now() < deadline { Ok(()) } else { Err(io::Error::from(ErrorKind::TimedOut)) };
        self.socket.set_read_timeout(Some(timeout))?;
        self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
        let ended = self.write(&[]).and_then(|()| self.socket.shutdown(Shutdown::Write));
        // If that failed, reading finds the cause, such as the server's alert.
        while self.read()? {
            in_time()?;
        }
        // The server may have closed before our bytes reached it, and then its reset is still on the way. A socket
        // has a peer until that comes, or until all of its bytes are acknowledged.
        while self.socket.peer_addr().is_ok() {
            in_time()?;
            thread::sleep(POLL_INTERVAL);
        }
        self.socket.take_error()?.map_or(ended, Err)
    }
}
