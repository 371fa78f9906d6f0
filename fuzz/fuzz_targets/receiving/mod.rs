//! Setup and checks for the targets that fuzz a receiver.

use fishweir_event::{Batch, Decoding, Json, Redaction, Timestamp, Value};
use fishweir_receivers::offline::Offline;
use fishweir_receivers::{Protocol, Secret, Token};

const EVENT_BYTES: usize = 64;

/// A receiver with a small size limit, and the tokens `plain` and `acked`. One in sixteen `settings` redacts.
pub fn receiver(protocol: Protocol, settings: u8) -> Offline {
    let token = |name| Token::new(name, Secret::new(name).unwrap());
    let mut tokens = if protocol.needs_token() { vec![token("plain"), token("acked")] } else { Vec::new() };
    tokens.iter_mut().skip(1).for_each(|token| (token.ack, token.indexes) = (true, vec!["a".into()]));
    let redact = (settings >= 240).then(|| Redaction::new("77")).into_iter().collect();
    let decoding = Decoding { max_event_bytes: EVENT_BYTES, redact, ..Decoding::default() };
    Offline::new(protocol, &tokens, &decoding, Timestamp::from_nanos(1_798_848_000_000_000_000)).unwrap()
}

/// Checks the invariants of any receiver's events, and returns everything about them but their ids.
pub fn checked(batch: &Batch) -> Vec<String> {
    assert!(batch.events().map(|event| event.id()).is_sorted_by(|earlier, later| earlier < later));
    let describe = |event: fishweir_event::Event<'_>| {
        let fields: Vec<_> = event.fields().collect();
        for (_, value) in &fields {
            if let Value::Json(json) = value {
                assert!(Json::read(json).is_some_and(|(_, rest)| rest.is_empty()));
            }
        }
        format!("{:?}", (event.time(), event.metadata(), event.flags(), event.bytes(), fields))
    };
    batch.events().map(describe).collect()
}
