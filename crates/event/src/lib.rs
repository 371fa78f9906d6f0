//! Batches of log events, their decoding, and the [`Source`] and [`Sink`] traits.
//!
//! ```
//! use std::sync::Arc;
//! use fishweir_event::{Batch, Metadata, StreamId, Timestamp};
//!
//! let mut batch = Batch::new();
//! batch.begin_run(StreamId::from_name("demo"), Arc::new(Metadata::new("web1", "demo", "app")));
//! batch.push(0, Timestamp::now(), b"started");
//! assert_eq!(batch.events().next().unwrap().text(), "started");
//! ```

mod batch;
mod changes;
mod clock;
#[doc(hidden)]
pub mod codec;
mod decode;
#[doc(hidden)]
pub mod disk;
mod event;
mod fault;
mod fields;
mod labels;
mod output;
mod pacer;
mod rules;
mod shrinking;
pub mod sink;
pub mod source;
mod syslog;
mod text;
mod time;

pub use batch::{Batch, Edit, Entry, FieldEntry, Run, Span};
pub use changes::{Changes, Checkpoint, Notice, NoticeKind, Receipt, Verdict};
pub use clock::{Now, Timestamp};
pub use decode::{
    Chunk, DecodeState, Decoded, Decoder, Decoding, DecodingError, End, EventStart, Held, Multiline,
};
pub use event::{Event, EventId, Flags, Metadata, Value};
pub use fault::{Fault, FaultKind};
pub use fields::{Parser, ParserError};
pub use fishweir_seekstate::StreamId;
pub use labels::Labels;
pub use output::{Format, UnknownFormat};
pub use pacer::Pacer;
pub use rules::Redaction;
#[doc(hidden)]
pub use shrinking::pop_shrinking;
pub use sink::Sink;
pub use source::Source;

// For the other crates of fishweir. Any release may change these.
#[doc(hidden)]
pub use fields::{FieldParser, Json, Parsed, ParserState};
#[doc(hidden)]
pub use rules::{RuleError, Rules};
#[doc(hidden)]
pub use syslog::SyslogHeader;
#[doc(hidden)]
pub use time::{TimeFinder, TimeState};
