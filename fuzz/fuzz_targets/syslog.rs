//! Any stream is framed the same way wherever its reads are cut, and a datagram is never altered.

#![no_main]

mod receiving;

use fishweir_receivers::Protocol;
use libfuzzer_sys::fuzz_target;
use receiving::{checked, receiver};

fuzz_target!(|data: &[u8]| {
    let [settings, bytes @ ..] = data else { return };
    let mut tcp = receiver(Protocol::SyslogTcp, *settings);
    let whole = checked(&tcp.stream([bytes], true).batch);
    assert_eq!(checked(&tcp.stream(bytes.chunks(usize::from(settings % 32) + 1), true).batch), whole);

    let batch = receiver(Protocol::SyslogUdp, 0).stream([bytes], true).batch;
    let kept: Vec<u8> = batch.events().flat_map(|event| event.bytes()).copied().collect();
    assert!(bytes.strip_prefix(&kept[..]).unwrap().iter().all(|byte| b"\r\n\0".contains(byte)));
});
