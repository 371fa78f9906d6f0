//! A syslog server as a destination: RFC 5424 messages over TCP (RFC 6587), TLS (RFC 5425) or UDP (RFC 5426).

mod header;
mod message;
mod priority;
mod sink;
mod tcp;
mod udp;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

pub use header::Part;
pub use message::Framing;
pub use sink::SyslogSink;

use crate::Endpoint;

/// Looks the host up, and returns what `open` makes of the first of its addresses that works.
fn first_working<T>(endpoint: &Endpoint, open: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    let mut result = Err(io::Error::other("the host has no address"));
    for address in (endpoint.host.as_str(), endpoint.port).to_socket_addrs()? {
        result = result.or_else(|_| open(address));
    }
    result
}
