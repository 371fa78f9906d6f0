//! The `[console]` table.

use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use fishweir_net::SecretSource;
use serde::Deserialize;

use crate::{ValueError, values};

/// How the web console is served.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ConsoleConfig {
    /// Where it listens, if not at the default address.
    #[serde(deserialize_with = "values::parsed")]
    pub address: Option<ConsoleAddress>,
    /// Where its token is kept.
    pub token: Option<SecretSource>,
    /// More host names that it answers under.
    #[serde(deserialize_with = "values::list")]
    pub hosts: Vec<String>,
}

/// `IP:PORT`, or for loopback `localhost:PORT`, `:PORT` or `PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsoleAddress(pub SocketAddr);

impl FromStr for ConsoleAddress {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.to_lowercase();
        let port = text.strip_prefix("localhost:").or_else(|| text.strip_prefix(':')).unwrap_or(&text);
        let address =
            port.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        address
            .map(Self)
            .map_err(|_| ValueError("expected a port, or an IP address and a port such as 127.0.0.1:8470"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_means_loopback() {
        let read = |text: &str| text.parse().ok().map(|ConsoleAddress(address)| address.to_string());
        for text in ["8470", ":8470", "Localhost:8470", "127.0.0.1:8470"] {
            assert_eq!(read(text).as_deref(), Some("127.0.0.1:8470"), "{text}");
        }
        assert_eq!(read("[::]:80").as_deref(), Some("[::]:80"));
        assert_eq!(["", "localhost", "0.0.0.0", "70000", "web1:80"].map(read), [const { None }; 5]);
    }
}
