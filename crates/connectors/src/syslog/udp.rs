//! Datagrams to a server, at a pace that does not overflow its socket's buffer.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use super::first_working;
use crate::Endpoint;

const MESSAGES_PER_SECOND: u32 = 10_000;
/// Up to this much time's messages go together.
const BURST: Duration = Duration::from_millis(2);
/// How long a flush waits to hear that nothing listens on the port.
const REFUSAL_WAIT: Duration = Duration::from_millis(20);
/// After this long the host is looked up again.
const SOCKET_LIFE: Duration = Duration::from_mins(1);

pub(super) struct Udp {
    endpoint: Endpoint,
    /// The time from one message to the next.
    pub(super) interval: Duration,
    next_at: Instant,
    /// With the moment when it was opened.
    socket: Option<(UdpSocket, Instant)>,
}

impl Udp {
    pub(super) fn new(endpoint: &Endpoint) -> Self {
        let interval = Duration::from_secs(1) / MESSAGES_PER_SECOND;
        Self { endpoint: endpoint.clone(), interval, next_at: Instant::now(), socket: None }
    }

    pub(super) fn disconnect(&mut self) {
        self.socket = None;
    }

    pub(super) fn send(&mut self, message: &[u8]) -> io::Result<()> {
        let now = Instant::now();
        let ahead = self.next_at.saturating_duration_since(now);
        if ahead > BURST {
            thread::sleep(ahead - BURST / 2);
        }
        self.next_at = self.next_at.max(now) + self.interval;
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => (self.connect()?, now),
        };
        self.socket.insert(socket).0.send(message).map(drop)
    }

    /// Fails if the server's machine has refused a datagram.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        let heard = self.socket.as_ref().map(|(socket, _)| socket.recv(&mut [0]));
        self.socket.take_if(|(_, opened)| opened.elapsed() > SOCKET_LIFE);
        let is_silence =
            |kind| matches!(kind, ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted);
        heard.and_then(Result::err).filter(|error| !is_silence(error.kind())).map_or(Ok(()), Err)
    }

    /// Only a connected socket hears of refusals.
    fn connect(&self) -> io::Result<UdpSocket> {
        first_working(&self.endpoint, |address| {
            let any: IpAddr =
                if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let socket = UdpSocket::bind((any, 0))?;
            socket.connect(address)?;
            socket.set_read_timeout(Some(REFUSAL_WAIT)).map(|()| socket)
        })
    }
}
