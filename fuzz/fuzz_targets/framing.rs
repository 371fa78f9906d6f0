//! Whatever the settings and the bytes, events do not depend on where reads are cut, once the stream's first
//! lines have been sampled.

#![no_main]

use std::cell::RefCell;
use std::collections::HashMap;

use fishweir_event::{
    Batch, Chunk, DecodeState, Decoder, Decoding, End, EventStart, Flags, Held, Multiline, Parser, Timestamp,
    codec,
};
use libfuzzer_sys::fuzz_target;

const MODIFIED: Timestamp = Timestamp::from_nanos(1_798_848_000_000_000_000);

thread_local! {
    /// A decoder serves many streams, and is slow to make.
    static DECODERS: RefCell<HashMap<u8, Decoder>> = RefCell::default();
}

fn decoding(bits: usize) -> Decoding {
    let starts =
        [EventStart::Timestamp, EventStart::Indent, EventStart::Pattern("^a".into()), EventStart::Auto];
    let (start, is_extended) = (bits / 4 % 4, bits / 128 == 1);
    Decoding {
        max_event_bytes: [16, 17, 41, 1000][bits % 4],
        multiline: (is_extended == (start == 3)).then(|| Multiline::new(starts[start].clone())),
        parser: (is_extended && start == 0).then_some(Parser::Csv),
        encoding: ["utf-16be", "gb18030", "latin1"].get(bits / 16 % 4).map(|label| label.to_string()),
        container: bits / 64 % 2 == 1,
        time_zone: Some("UTC".into()),
        ..Decoding::default()
    }
}

type Seen = (u64, Timestamp, Flags, String);

/// Reads `bytes` as they arrive in `steps`, saving and restoring the state each time. Returns the events,
/// and how many bytes were consumed.
fn read(decoder: &mut Decoder, bytes: &[u8], steps: &[(usize, usize)]) -> (Vec<Seen>, usize) {
    let (mut events, mut cursor, mut available) = (Vec::new(), 0, 0_usize);
    let (mut batch, mut state) = (Batch::new(), DecodeState::default());
    // The first read is sampled as a whole, so it is kept the same each time. The fuzzed bytes follow it.
    let span =
        batch.append(if bytes.len().is_multiple_of(2) { b"2026-12-30 10:15:02\n" } else { b"no time\n" });
    let first = Chunk { span, position: 0, end: End::Finished, max_events: usize::MAX, modified: MODIFIED };
    decoder.decode(&mut state, &mut batch, first);
    for &(step, max_events) in steps.iter().cycle() {
        available = available.saturating_add(step).min(bytes.len());
        let end = if available < bytes.len() { End::More } else { End::Finished };
        batch.clear();
        let span = batch.append(&bytes[cursor..available]);
        let chunk = Chunk { span, position: cursor as u64, end, max_events, modified: MODIFIED };
        let decoded = decoder.decode(&mut state, &mut batch, chunk);
        cursor += decoded.consumed;
        state = codec::decode(&codec::encode(&state).unwrap()).unwrap();
        events.extend(batch.events().map(|event| {
            (event.id().position, event.time(), event.flags(), event.bytes().escape_ascii().to_string())
        }));
        if end == End::Finished && decoded.held != Held::Limit {
            break;
        }
    }
    (events, cursor)
}

fuzz_target!(|data: &[u8]| {
    let [settings, first, second, bytes @ ..] = data else { return };
    let steps = [first, second].map(|byte| (1 + usize::from(byte % 64), 1 + usize::from(byte / 64)));
    DECODERS.with_borrow_mut(|decoders| {
        let make = || Decoder::new(&decoding(usize::from(*settings))).unwrap();
        let decoder = decoders.entry(*settings).or_insert_with(make);
        let whole = read(decoder, bytes, &[(usize::MAX, usize::MAX)]);
        assert!(bytes[whole.1..].iter().all(|byte| *byte == 0), "data was left over");
        assert_eq!(read(decoder, bytes, &steps), whole);
    });
});
