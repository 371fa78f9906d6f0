//! Keeps a listening socket open from one receiver to the next, as across a reload.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;

use crate::Protocol;

pub(crate) const BACKLOG: i32 = 4096;

/// The socket that a receiver listens on, which can be passed to the receiver that replaces it.
///
/// While a port is [held](Self::hold), its socket stays open when the receiver stops. Datagrams and new
/// connections then wait in the kernel for the next receiver [on](crate::Receiver::on) that port.
///
/// Clones share one socket.
#[derive(Clone, Debug)]
pub struct Port {
    address: String,
    is_udp: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Released,
    /// Held, with no socket bound yet.
    Reserved,
    Bound(Socket),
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

    /// The `HOST:PORT` that the receiver was given.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether `other` has the same address and transport.
    pub fn has_same_address(&self, other: &Self) -> bool {
        (self.is_udp, &self.address) == (other.is_udp, &other.address)
    }

    /// Whether `other` is a clone of this port.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }

    /// Holds the port: the next socket that it opens stays open until [`release`](Self::release).
    pub fn hold(&self) {
        if let state @ State::Released = &mut *self.state.lock() {
            *state = State::Reserved;
        }
    }

    /// Holds the port, and binds its socket now unless a held one is open.
    ///
    /// # Errors
    ///
    /// If the address cannot be listened on.
    pub fn open(&self) -> io::Result<()> {
        self.hold();
        self.socket().map(drop)
    }

    /// Stops holding the port. The socket then closes with its receiver, which first reads what is waiting.
    pub fn release(&self) {
        *self.state.lock() = State::Released;
    }

    /// Whether the socket will stay open after its receiver stops.
    pub(crate) fn is_held(&self) -> bool {
        matches!(*self.state.lock(), State::Bound(_))
    }

    /// A duplicate of the held socket, or else a newly bound socket.
    pub(crate) fn socket(&self) -> io::Result<Socket> {
        let mut state = self.state.lock();
        if let State::Bound(held) = &*state {
            return held.try_clone();
        }
        let socket = Socket { descriptor: self.bind()?, counted_drops: Arc::default() };
        if let State::Reserved = *state {
            *state = State::Bound(socket.try_clone()?);
        }
        Ok(socket)
    }

    /// Binds the first address of the name that can be bound, trying IPv4 before IPv6.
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
