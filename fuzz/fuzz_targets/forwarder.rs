//! Any records give the same events and acknowledgements, wherever reads are cut and whether or not they
//! are compressed.

#![no_main]

mod receiving;

use std::io::Write;

use fishweir_receivers::Protocol;
use flate2::{Compression, write::ZlibEncoder};
use libfuzzer_sys::fuzz_target;
use receiving::{checked, receiver};

const CAPABILITIES: &[u8] = b"\0\0\0\x25\0\0\0\x01\0\0\0\x13__s2s_capabilities\0\0\0\0\x06ack=1\0";
const CHANNEL: &[u8] = b"\xfe\x01\x02s\x02h\x02t\0\x01\x01c";

fuzz_target!(|data: &[u8]| {
    let [settings, records @ ..] = data else { return };
    let mut start = b"--splunk-cooked-mode-v3--".to_vec();
    start.resize(400, 0);
    start.extend(CAPABILITIES);
    start.extend(if settings % 2 == 0 { CHANNEL } else { b"" });
    let mut forwarder = receiver(Protocol::Forwarder, *settings);
    let mut receive = |rest: &[u8], read_bytes| {
        let outcome = forwarder.stream([&start[..]].into_iter().chain(rest.chunks(read_bytes)), true);
        assert!(!outcome.reply.is_empty(), "the handshake is answered");
        (checked(&outcome.batch), outcome.reply)
    };
    let (whole, cut) = (receive(records, usize::MAX), receive(records, usize::from(settings / 2 % 32) + 1));
    // What precedes damage in a compressed stream may or may not be read.
    if records.contains(&0xf9) {
        return;
    }
    assert_eq!(cut, whole);
    if settings % 8 == 0 {
        let mut encoder = ZlibEncoder::new(vec![0xf9], Compression::fast());
        encoder.write_all(records).and_then(|()| encoder.flush()).unwrap();
        assert_eq!(receive(encoder.get_ref(), 7), whole);
    }
});
