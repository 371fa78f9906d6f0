//! Any messages give the same events and acknowledgements wherever reads are cut, and any entries give the same
//! events whether or not they are compressed.

#![no_main]

mod receiving;

use std::io::Write;

use fishweir_receivers::offline::Offline;
use fishweir_receivers::{Protocol, Secret, Token};
use flate2::{Compression, write::GzEncoder};
use libfuzzer_sys::fuzz_target;
use receiving::{checked, receiver};

/// The first byte of gzip. What precedes damage in a compressed chunk may or may not be read.
const GZIP: u8 = 0x1f;

fn packed_forward(entries: &[u8]) -> Vec<u8> {
    [b"\x92\xa1t\xc6", &(entries.len() as u32).to_be_bytes()[..], entries].concat()
}

fuzz_target!(|data: &[u8]| {
    let [settings, input @ ..] = data else { return };
    let (mut fluent, read_bytes) =
        (receiver(Protocol::Fluent, *settings), usize::from(settings / 4 % 32) + 1);
    let mut receive = |input: &[u8], read_bytes| {
        let outcome = fluent.stream(input.chunks(read_bytes), true);
        (checked(&outcome.batch), outcome.reply)
    };
    match settings % 4 {
        0 => {
            let key = [Token::new("key", Secret::new("key").unwrap())];
            let mut keyed =
                Offline::new(Protocol::Fluent, &key, &Default::default(), Default::default()).unwrap();
            assert!(keyed.stream(input.chunks(read_bytes), true).batch.is_empty(), "it guessed the key");
        }
        1 if input.first() != Some(&GZIP) => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(input).unwrap();
            let compressed = packed_forward(&encoder.finish().unwrap());
            assert_eq!(receive(&compressed, read_bytes), receive(&packed_forward(input), usize::MAX));
        }
        _ => {
            let (whole, cut) = (receive(input, usize::MAX), receive(input, read_bytes));
            assert!(cut == whole || input.contains(&GZIP));
        }
    }
});
