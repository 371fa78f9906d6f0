//! Messages as events.

use std::io::{self, Read};
use std::sync::Arc;

use fishweir_event::source::Allowance;
use fishweir_event::{
    Batch, Changes, Decoding, Entry, Fault, FaultKind, FieldEntry, FieldParser, Flags, Metadata, Notice,
    NoticeKind, ParserState, Rules, StreamId, TimeFinder, TimeState, Timestamp,
};

use super::Handover;

/// The most that a message may come to, once it is joined and decompressed.
pub(crate) const MESSAGE_LIMIT_BYTES: usize = 128 << 20;

/// Replaces `out` with all that `decoder` gives.
pub(crate) fn inflate(decoder: impl Read, out: &mut Vec<u8>) -> io::Result<()> {
    out.clear();
    match decoder.take(MESSAGE_LIMIT_BYTES as u64 + 1).read_to_end(out)? {
        ..=MESSAGE_LIMIT_BYTES => Ok(()),
        _ => Err(io::Error::other("it comes to more than 128 MiB")),
    }
}

/// A message that fishweir did not make.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) stream: StreamId,
    pub(crate) position: u64,
    /// Its time, unless its text has one.
    pub(crate) sent: Timestamp,
    pub(crate) body: &'a [u8],
}

/// Gathers one parcel at a time, on one thread.
pub(crate) struct Gatherer {
    batch: Batch,
    pub(crate) changes: Changes,
    /// The source's own.
    pub(crate) labels: Arc<Metadata>,
    name: String,
    handover: Arc<Handover>,
    messages: usize,
    /// The stream of the batch's last run, if that has the source's labels.
    run: Option<StreamId>,
    rules: Rules,
    parser: Option<FieldParser>,
    finder: TimeFinder,
    /// The guesses about times that any stream has caused.
    guesses: TimeState,
    scratch: Vec<u8>,
}

fn unusable(cause: impl ToString) -> Fault {
    Fault::new(FaultKind::Config, cause.to_string())
}

impl Gatherer {
    pub(super) fn new(
        name: &str,
        labels: Arc<Metadata>,
        decoding: &Decoding,
        handover: Arc<Handover>,
    ) -> Result<Self, Fault> {
        let finder = TimeFinder::new(decoding.time_format.as_deref(), decoding.time_zone.as_deref());
        Ok(Self {
            batch: Batch::new(),
            changes: Changes::default(),
            labels,
            name: name.to_owned(),
            handover,
            messages: 0,
            run: None,
            rules: Rules::new(&decoding.drop, &decoding.redact).map_err(unusable)?,
            parser: decoding.parser.as_ref().map(FieldParser::new).transpose().map_err(unusable)?,
            finder: finder.map_err(unusable)?,
            guesses: TimeState::default(),
            scratch: Vec::new(),
        })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.messages >= Allowance::FULL.events || self.batch.buffer().len() >= Allowance::FULL.bytes
    }

    pub(crate) fn note(&mut self, kind: NoticeKind, message: impl std::fmt::Display) {
        self.changes.notices.push(Notice::new(kind, &self.name, message));
    }

    /// Adds `message` as one event, with the source's labels, and returns true unless it is empty or a rule
    /// drops it. `attributes` become its fields, and if it has no body, its text too.
    #[inline]
    pub(crate) fn add<'a>(
        &mut self,
        message: Message<'_>,
        times: &mut TimeState,
        attributes: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
    ) -> bool {
        let mut object = std::mem::take(&mut self.scratch);
        let text = match line(message.body) {
            [] => write_object(attributes.clone(), &mut object),
            text => text,
        };
        self.changes.read_bytes += message.body.len() as u64;
        self.messages += usize::from(text.is_empty());
        let is_added = !text.is_empty() && {
            let time = self.finder.find(times, text, message.sent).unwrap_or(message.sent);
            self.guesses.add_notes_of(times);
            if let Some(note) = self.guesses.take_note() {
                self.changes.notices.push(Notice::new(NoticeKind::Note, &self.name, note));
            }
            self.begin_run(message.stream);
            self.push(text, time, message.position, Flags::NONE)
        };
        attributes.filter(|_| is_added).for_each(|(name, value)| self.field(name, value, false));
        self.scratch = object;
        is_added
    }

    /// Counting a reference to the labels for every event would have the threads fight over them.
    #[inline]
    fn begin_run(&mut self, stream: StreamId) {
        if self.run.replace(stream) != Some(stream) {
            self.batch.begin_run(stream, self.labels.clone());
        }
    }

    /// Makes what is pushed from now on have `labels` in place of the source's.
    pub(crate) fn begin_labelled_run(&mut self, stream: StreamId, labels: Arc<Metadata>) {
        self.run = None;
        self.batch.begin_run(stream, labels);
    }

    /// Adds an event to the batch's current run, and returns true, unless a rule drops it.
    #[inline]
    pub(crate) fn push(&mut self, text: &[u8], time: Timestamp, position: u64, flags: Flags) -> bool {
        self.messages += 1;
        if !self.rules.is_empty() && self.rules.drops(text) {
            self.changes.filtered += 1;
            return false;
        }
        let span = self.batch.append(self.rules.redacted(text).unwrap_or(text));
        self.batch.append(b"\n");
        self.batch.push_entry(Entry::new(span, time, position, flags));
        true
    }

    /// Gives the last event a field.
    #[inline]
    pub(crate) fn field(&mut self, name: &[u8], value: &[u8], is_json: bool) {
        let (name, redacted) = (self.batch.append(name), self.rules.redacted(value));
        let value = self.batch.append(redacted.unwrap_or(value));
        self.batch.push_field(FieldEntry { name, value, is_json: is_json && redacted.is_none() });
    }

    pub(crate) fn discard(&mut self) {
        self.batch.clear();
        (self.changes, self.messages, self.run) = Default::default();
    }

    /// Offers what has been gathered to the pipeline, whether or not there is room. `on_safe`, which must not
    /// block, is called once that and everything before it is safe.
    pub(crate) fn hand_over(&mut self, on_safe: impl FnOnce() + Send + 'static) {
        if let Some(parser) = &mut self.parser {
            let parsed = parser.parse(&mut ParserState::default(), &mut self.batch, 0);
            self.changes.unparsed += parsed.unparsed;
            self.changes.filtered += parsed.filtered;
        }
        (self.messages, self.run) = (0, None);
        self.handover.offer(&mut self.batch, std::mem::take(&mut self.changes), on_safe);
    }
}

/// Without a byte-order mark or a last line ending.
#[inline]
pub(crate) fn line(body: &[u8]) -> &[u8] {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    body.strip_suffix(b"\n").map_or(body, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// Replaces `out` with a JSON object, or with nothing if there are no `members`.
fn write_object<'a, 'o>(
    members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    out: &'o mut Vec<u8>,
) -> &'o [u8] {
    out.clear();
    for (name, value) in members {
        out.push(if out.is_empty() { b'{' } else { b',' });
        json_escape_simd::escape_into(String::from_utf8_lossy(name), out);
        out.push(b':');
        json_escape_simd::escape_into(String::from_utf8_lossy(value), out);
    }
    out.extend((!out.is_empty()).then_some(b'}'));
    out
}
