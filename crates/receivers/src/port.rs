//! The socket that a receiver listens on, which can outlive it.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;

use crate::Protocol;

pub(crate) const BACKLOG: i32 = 4096;

/// A receiver's address. While it is [held](Self::hold), its socket stays open when the receiver stops, so
/// datagrams and new connections wait in the kernel for the one that [succeeds](crate::Receiver::on) it.
///
/// Its clones are the same port.
#[derive(Clone, Debug)]
pub struct Port {
    address: String,
    is_udp: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    is_held: bool,
    socket: Option<Socket>,
}

#[derive(Debug)]
pub(crate) struct Socket {
    pub(crate) descriptor: OwnedFd,
    /// How many of the datagrams that the kernel has dropped are in the ledger.
    pub(crate) counted_drops: Arc<AtomicU32>,
}

impl Port {
    pub(crate) fn new(protocol: Protocol, address: String) -> Self {
        Self { address, is_udp: protocol == Protocol::SyslogUdp, state: Arc::default() }
    }

    /// Its `HOST:PORT`, as it was given.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether `other` has the same address and transport.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.is_udp, &self.address) == (other.is_udp, &other.address)
    }

    /// Whether `other` is a clone of it.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }

    /// Keeps the socket that it next opens until [`release`](Self::release).
    pub fn hold(&self) {
        self.state.lock().is_held = true;
    }

    /// Holds it, and opens its socket now if that is not open.
    ///
    /// # Errors
    ///
    /// If the address cannot be listened on.
    pub fn open(&self) -> io::Result<()> {
        self.hold();
        self.socket().map(drop)
    }

    /// Lets the socket close with its receiver, which then takes what is waiting as it stops.
    pub fn release(&self) {
        *self.state.lock() = State::default();
    }

    pub(crate) fn is_held(&self) -> bool {
        self.state.lock().socket.is_some()
    }

    /// A descriptor of the socket that is held, or else of a new one.
    pub(crate) fn socket(&self) -> io::Result<Socket> {
        let mut state = self.state.lock();
        if let Some(held) = &state.socket {
            return held.try_clone();
        }
        let socket = Socket { descriptor: self.bind()?, counted_drops: Arc::default() };
        state.socket = state.is_held.then(|| socket.try_clone()).transpose()?;
        Ok(socket)
    }

    /// Takes the first of its addresses that can be had, IPv4 before IPv6.
    fn bind(&self) -> io::Result<OwnedFd> {
        let bind = |address| -> io::Result<OwnedFd> {
            if self.is_udp {
                return Ok(UdpSocket::bind(address)?.into());
            }
            let listener = TcpListener::bind(address)?;
            rustix::net::listen(&listener, BACKLOG)?;
            Ok(listener.into())
        };
        let mut addresses: Vec<_> = self.address.to_socket_addrs()?.collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let none = Err(io::Error::other("the name has no address"));
        addresses.into_iter().fold(none, |bound, address| bound.or_else(|_| bind(address)))
    }
}

impl Socket {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { descriptor: self.descriptor.try_clone()?, counted_drops: self.counted_drops.clone() })
    }
}
