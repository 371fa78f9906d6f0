use std::net::{IpAddr, SocketAddr};

/// A range of IP addresses, such as `10.0.0.0/8`.
#[derive(Clone, Copy)]
pub(crate) struct Network {
    address: Address,
    mask: u128,
}

/// An address whose first bit is the highest, in either family.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    is_v4: bool,
    bits: u128,
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self { is_v4: true, bits: u128::from(address.to_bits()) << 96 },
            IpAddr::V6(address) => Self { is_v4: false, bits: address.to_bits() },
        }
    }
}

impl Address {
    /// Logs often have a port after the address, or an IPv4 address in IPv6's form.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let address = text.parse().or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip())).ok()?;
        Some(IpAddr::to_canonical(&address).into())
    }
}

impl Network {
    /// An address with no length is a network of one.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.trim();
        let (address, len) = text.split_once('/').map_or((text, None), |(address, len)| (address, Some(len)));
        let mut address: IpAddr = address.parse().ok()?;
        let max_len = if address.is_ipv4() { 32 } else { 128 };
        let mut len = len.map_or(Ok(max_len), str::parse::<u32>).ok().filter(|len| *len <= max_len)?;
        if len >= 96 && address.to_canonical().is_ipv4() {
            (address, len) = (address.to_canonical(), len - 96);
        }
        Some(Self { address: address.into(), mask: u128::MAX.checked_shl(128 - len).unwrap_or(0) })
    }

    pub(crate) fn contains(&self, address: Address) -> bool {
        address.is_v4 == self.address.is_v4 && (address.bits ^ self.address.bits) & self.mask == 0
    }
}
