//! Turns messages into batches of events.

use fishweir_event::{
    Batch, Changes, Entry, Fault, FieldEntry, FieldParser, Flags, Notice, NoticeKind, ParserState, StreamId,
    TextRules, TimeFinder, TimeState, Timestamp,
};

use super::ReaderContext;
use crate::fault::misconfigured;

/// A message from a producer other than fishweir.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) stream: StreamId,
    pub(crate) position: u64,
    /// The event's time, unless its text has one.
    pub(crate) sent: Timestamp,
    pub(crate) body: &'a [u8],
}

/// Builds one batch at a time, on one thread.
pub(crate) struct BatchBuilder {
    batch: Batch,
    pub(crate) changes: Changes,
    pub(crate) context: ReaderContext,
    messages: usize,
    /// The stream of the batch's last run, if that has the source's labels.
    run: Option<StreamId>,
    rules: TextRules,
    parser: Option<FieldParser>,
    finder: TimeFinder,
    /// Collects every stream's notes about guessed times, so that each note is given once.
    guesses: TimeState,
    scratch: Vec<u8>,
}

impl BatchBuilder {
    pub(crate) fn new(context: &ReaderContext) -> Result<Self, Fault> {
        let decoding = &context.decoding;
        let finder = TimeFinder::new(decoding.time_format.as_deref(), decoding.time_zone.as_deref());
        Ok(Self {
            batch: Batch::new(),
            changes: Changes::default(),
            context: context.clone(),
            messages: 0,
            run: None,
            rules: TextRules::new(&decoding.drop, &decoding.redact).map_err(misconfigured)?,
            parser: decoding.parser.as_ref().map(FieldParser::new).transpose().map_err(misconfigured)?,
            finder: finder.map_err(misconfigured)?,
            guesses: TimeState::default(),
            scratch: Vec::new(),
        })
    }

    #[cfg(any(feature = "aws-kinesis", feature = "kafka", feature = "pulsar"))]
    pub(crate) fn is_full(&self) -> bool {
        let full = fishweir_event::source::Allowance::FULL;
        self.messages >= full.events || self.batch.buffer().len() >= full.bytes
    }

    pub(crate) fn note(&mut self, kind: NoticeKind, message: impl std::fmt::Display) {
        self.changes.notices.push(Notice::new(kind, &self.context.name, message));
    }

    /// Adds `message` as one event with the source's labels, unless it is empty or a rule drops it. `attributes`
    /// become its fields. If it has no body, they also become its text, as a JSON object.
    #[inline]
    pub(crate) fn add<'a>(
        &mut self,
        message: Message<'_>,
        times: &mut TimeState,
        attributes: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
    ) {
        let mut object = std::mem::take(&mut self.scratch);
        let text = match trim_line(message.body) {
            [] => write_object(attributes.clone(), &mut object),
            text => text,
        };
        self.changes.read_bytes += message.body.len() as u64;
        self.messages += usize::from(text.is_empty());
        let is_added = !text.is_empty() && {
            let time = self.finder.find(times, text, message.sent).unwrap_or(message.sent);
            self.guesses.add_notes_of(times);
            if let Some(note) = self.guesses.take_note() {
                self.note(NoticeKind::Note, note);
            }
            self.begin_run(message.stream);
            self.push(text, time, message.position, Flags::NONE)
        };
        attributes.filter(|_| is_added).for_each(|(name, value)| self.field(name, value, false));
        self.scratch = object;
    }

    /// Clones the labels' `Arc` only when the stream changes. Doing so for every event would make the threads contend.
    #[inline]
    fn begin_run(&mut self, stream: StreamId) {
        if self.run.replace(stream) != Some(stream) {
            self.batch.begin_run(stream, self.context.labels.clone());
        }
    }

    /// Gives the events that are pushed from now on `labels` in place of the source's.
    #[cfg(any(feature = "aws-kinesis", feature = "kafka"))]
    pub(crate) fn begin_labelled_run(
        &mut self,
        stream: StreamId,
        labels: std::sync::Arc<fishweir_event::Metadata>,
    ) {
        self.run = None;
        self.batch.begin_run(stream, labels);
    }

    /// Adds an event to the batch's current run. Returns false if a rule drops it.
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

    #[cfg(feature = "google-pubsub")]
    pub(crate) fn discard(&mut self) {
        self.batch.clear();
        (self.changes, self.messages, self.run) = Default::default();
    }

    /// Queues the batch for the pipeline, whether or not there is room. `on_commit` is called once this batch and
    /// all earlier ones are committed. It must not block.
    pub(crate) fn hand_over(&mut self, on_commit: impl FnOnce() + Send + 'static) {
        if let Some(parser) = &mut self.parser {
            let parsed = parser.parse(&mut ParserState::default(), &mut self.batch, 0);
            self.changes.unparsed += parsed.unparsed;
            self.changes.filtered += parsed.filtered;
        }
        (self.messages, self.run) = (0, None);
        self.context.handover.offer(&mut self.batch, std::mem::take(&mut self.changes), on_commit);
    }
}

/// `body` without a byte-order mark or a trailing line ending.
#[inline]
pub(crate) fn trim_line(body: &[u8]) -> &[u8] {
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
