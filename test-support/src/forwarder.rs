//! The least that a Splunk forwarder sends to have chunks of one file received and acknowledged.

/// The id of a connection's first record.
const FIRST_ID: usize = 2;

/// The greeting, a request for acknowledgements, and a channel. This starts each connection.
pub fn handshake() -> Vec<u8> {
    let mut bytes = b"--splunk-cooked-mode-v3--".to_vec();
    bytes.resize(400, 0);
    bytes.extend(b"\0\0\0\x40\0\0\0\x01\0\0\0\x13__s2s_capabilities\0\0\0\0\x14ack=1;compression=0\0");
    bytes.extend(b"\0\0\0\0\0\0\0\x05_raw\0");
    bytes.extend(b"\xfe\x01\x0bsource::/a\x0bhost::web1\x13sourcetype::access\0\0");
    bytes
}

/// A connection's record number `index`, counted from 0, which carries the `chunk` at `offset` in the file.
pub fn record(index: usize, offset: usize, chunk: &[u8]) -> Vec<u8> {
    let head = [offset, 0, FIRST_ID + index, 0, chunk.len()].map(varint).concat();
    [b"\xfc\x01\x37\x07", &head[..], chunk].concat()
}

/// What the receiver's replies end with once it has acknowledged record number `index`.
pub fn acknowledgement(index: usize) -> Vec<u8> {
    [vec![0xfb], varint(FIRST_ID + index)].concat()
}

/// Seven bits a byte, lowest first.
fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
