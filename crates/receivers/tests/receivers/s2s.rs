//! Encodes the messages of Splunk's forwarder protocol, S2S.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

pub(crate) const CHUNK: u64 = 0x3f;
pub(crate) const WHOLE: u64 = 0x37f;
pub(crate) const DONE: u64 = 0x235;

pub(crate) fn number(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

pub(crate) fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&number(text.as_ref().len() as u64), text.as_ref()].concat()
}

pub(crate) fn greeting(version: &str) -> Vec<u8> {
    format!("{:\0<128}{:\0<256}{:\0<16}", format!("--splunk-cooked-mode-{version}--"), "greeter", "8089")
        .into_bytes()
}

fn pairs_body(pairs: &[(&str, &str)], to_bytes: fn(u32) -> [u8; 4]) -> Vec<u8> {
    let string = |text: &str| [&to_bytes(text.len() as u32 + 1), text.as_bytes(), b"\0"].concat();
    let body = pairs.iter().flat_map(|(key, value)| [string(key), string(value)].concat()).collect();
    [to_bytes(pairs.len() as u32).to_vec(), body, vec![0; 4], string("_raw")].concat()
}

fn sized(body: Vec<u8>) -> Vec<u8> {
    [(body.len() as u32).to_be_bytes().to_vec(), body].concat()
}

pub(crate) fn message(pairs: &[(&str, &str)]) -> Vec<u8> {
    sized(pairs_body(pairs, u32::to_be_bytes))
}

pub(crate) fn compressed_message(pairs: &[(&str, &str)]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&pairs_body(pairs, u32::to_le_bytes)).unwrap();
    sized(sized([encoder.finish().unwrap(), vec![0]].concat()))
}

/// Turns compression on, and flushes without finishing.
pub(crate) fn compressed(records: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(vec![0xf9], Compression::fast());
    encoder.write_all(records).and_then(|()| encoder.flush()).unwrap();
    encoder.get_ref().clone()
}

/// The start of a connection that wants acknowledgements.
pub(crate) fn handshake() -> Vec<u8> {
    let info = [
        ("_raw", "ForwarderInfo build=1"),
        ("_done", "_done"),
        ("MetaData:Sourcetype", "sourcetype::fwdinfo"),
    ];
    [greeting("v3"), message(&[("__s2s_capabilities", "ack=1;compression=0")]), message(&info)].concat()
}

pub(crate) fn channel(id: u8, source: &str, columns: &[&str]) -> Vec<u8> {
    let slot = |text: String| [number(text.len() as u64 + 1), text.into_bytes()].concat();
    let names =
        [format!("source::{source}"), "host::web1".into(), "sourcetype::app".into()].map(slot).concat();
    [vec![0xfe, id], names, vec![0, columns.len() as u8], columns.iter().flat_map(string).collect()].concat()
}

pub(crate) fn key(name: &str, value: &str) -> Vec<u8> {
    [vec![0x04], string(name), string(value)].concat()
}

/// An event record, dated 2026-03-03T11:00:00Z if its flags call for a time.
pub(crate) fn record(channel: u8, flags: u64, id: u64, fields: &[Vec<u8>], raw: impl AsRef<[u8]>) -> Vec<u8> {
    let part = |flag, bytes: Vec<u8>| if flags & flag != 0 { bytes } else { Vec::new() };
    let metrics = string([1.5_f64.to_le_bytes(), 42_f64.to_le_bytes()].concat());
    let head = [
        vec![0xfc, channel],
        number(flags),
        part(2, vec![7, 0, 0]),
        part(4, number(id)),
        part(8, number(1_772_535_600)),
    ];
    [head.concat(), number(fields.len() as u64), fields.concat(), part(0x1_0000, metrics), string(raw)]
        .concat()
}

/// The ids below 128 that `reply` acknowledges, after the answer to the handshake.
pub(crate) fn acks(reply: &[u8]) -> Vec<u8> {
    let start = 4 + u32::from_be_bytes(reply[..4].try_into().unwrap()) as usize;
    reply[start..].chunks(2).inspect(|ack| assert_eq!(ack[0], 0xfb)).map(|ack| ack[1]).collect()
}
