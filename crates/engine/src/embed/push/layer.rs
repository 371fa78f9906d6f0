//! A `tracing` layer that pushes each event.

use std::cell::Cell;
use std::error::Error;
use std::fmt;

use fishweir_event::{NoticeKind, Timestamp};
use serde::Serialize;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::new_event::Fields;
use super::queue::Request;
use super::{NewEvent, PushError, Pusher};

/// A thread keeps the memory of an event up to this size for its next one.
const REUSED_BYTES: usize = 16 << 10;
/// An error's sources may go round in a circle.
const MAX_ERROR_SOURCES: usize = 32;

thread_local! {
    static SPARE: Cell<NewEvent> = Cell::default();
}

/// Sends `tracing` events to a [`Pusher`]. It needs the feature `tracing`.
///
/// The message is the event's text. Its fields are `level`, `target`, `span` (the name of the innermost), the
/// event's own, and those of its spans. Numbers and booleans keep their types.
///
/// An event is only in memory when its macro returns. It survives a crash once the pipeline has committed it, which
/// [`Pusher::flush`], [`Pipeline::shutdown`](crate::Pipeline::shutdown) and [`flush_at`](Self::flush_at) wait for.
///
/// What is logged on the threads of the pipeline, or of any that it pushes into, is
/// [turned away](Pusher::turned_away).
///
/// ```
/// use fishweir_engine::{Pipeline, Push, PushLayer};
/// use fishweir_event::Metadata;
/// use tracing_subscriber::prelude::*;
///
/// # let state = tempfile::tempdir()?;
/// let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "tracing"));
/// let pipeline = Pipeline::builder(state.path()).source(source).spawn()?;
/// tracing_subscriber::registry().with(PushLayer::new(pusher)).init();
/// tracing::info!(order = 17, "order placed");
/// assert_eq!(pipeline.shutdown()?.events, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a layer does nothing until it is added to a subscriber"]
pub struct PushLayer {
    pusher: Pusher,
    drops_when_full: bool,
    flush_level: Option<Level>,
}

impl PushLayer {
    /// A layer that makes the logging thread wait while the queue is full. Until the pipeline has started nothing
    /// would make room, so it then [drops](Pusher::dropped) what does not fit.
    pub fn new(pusher: Pusher) -> Self {
        Self { pusher, drops_when_full: false, flush_level: None }
    }

    /// Makes it [drop](Pusher::dropped) an event that finds the queue full, so that logging does not wait.
    pub fn drop_when_full(self) -> Self {
        Self { drops_when_full: true, ..self }
    }

    /// Makes the macro of an event at `level`, or a more severe one, return only once that event and every earlier
    /// one is committed. Such an event waits for room even with [`drop_when_full`](Self::drop_when_full).
    pub fn flush_at(self, level: Level) -> Self {
        Self { flush_level: Some(level), ..self }
    }

    fn send(&self, event: &NewEvent, level: Level) {
        let shared = self.pusher.shared();
        let has_started = || shared.queue.lock().waker.is_some();
        // A more severe level compares as less.
        let flushes = self.flush_level.is_some_and(|least| level <= least) && has_started();
        let send = |wait| {
            let request = Request { is_log: true, ..Request::for_event(event)? };
            self.pusher.lock_with_room(request, wait).map(|mut queue| queue.push_event(event))
        };
        let error = match send(flushes) {
            Err(PushError::Full) if !self.drops_when_full && has_started() => send(true).err(),
            Ok(()) if flushes => {
                // A pipeline that stops before the commit says why itself.
                let _ = self.pusher.flush();
                None
            }
            result => result.err(),
        };
        let notice = match error {
            None | Some(PushError::Loop) => return,
            Some(PushError::Full) if self.drops_when_full => {
                (NoticeKind::Safeguard, "drops the log events that find its queue full")
            }
            Some(PushError::Full) => {
                (NoticeKind::Lost, "dropped log events: its queue filled before the pipeline started")
            }
            Some(PushError::Closed) => (NoticeKind::Skipped, "takes no log events while the pipeline stops"),
            Some(PushError::TooLarge | PushError::LabelTooLong) => {
                (NoticeKind::Lost, "dropped a log event of over 32 MiB")
            }
        };
        let mut queue = shared.queue.lock();
        queue.dropped += 1;
        queue.announce_once(notice.0, notice.1);
    }
}

impl Pusher {
    /// How many events a [`PushLayer`] could not send: the queue was full, the event was over 32 MiB, or the pipeline
    /// had stopped. While the pipeline runs they also count as dropped in its ledger, and give a notice.
    pub fn dropped(&self) -> u64 {
        self.shared().queue.lock().dropped
    }
}

/// What a span has recorded. All the layers of one subscriber share it.
struct SpanFields(Fields);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for PushLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.on_record(id, &Record::new(attributes.values()), context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        // Formatting a value may log, so it comes before the span is locked.
        let mut fields = Fields::default();
        values.record(&mut Recorder { fields: &mut fields, text: None, is_from_log: false });
        let mut extensions = span.extensions_mut();
        if let Some(SpanFields(earlier)) = extensions.get_mut() {
            fields.add_missing(earlier);
        }
        extensions.replace(SpanFields(fields));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let metadata = event.metadata();
        let mut new = SPARE.try_with(Cell::take).unwrap_or_default().time(Timestamp::now());
        let NewEvent { text, fields, .. } = &mut new;
        let add = |fields: &mut Fields, name: &str, value: &str| {
            fields.add(name.as_bytes(), false, |out| out.extend_from_slice(value.as_bytes()));
        };
        add(fields, "level", metadata.level().as_str());
        let is_from_log = metadata.target() == "log" && metadata.fields().field("log.target").is_some();
        if !is_from_log {
            add(fields, "target", metadata.target());
        }
        event.record(&mut Recorder { fields, text: Some(text), is_from_log });
        for (depth, span) in context.event_scope(event).into_iter().flatten().enumerate() {
            if depth == 0 {
                add(fields, "span", span.name());
            }
            if let Some(SpanFields(recorded)) = span.extensions().get() {
                fields.add_missing(recorded);
            }
        }
        self.send(&new, *metadata.level());
        if new.text.len() + new.fields.bytes() <= REUSED_BYTES {
            new.text.clear();
            new.fields.clear();
            let _is_thread_ending = SPARE.try_with(|spare| spare.set(new));
        }
    }
}

struct Recorder<'a> {
    fields: &'a mut Fields,
    /// Where the message goes. That of a span is a field like any other.
    text: Option<&'a mut Vec<u8>>,
    /// `tracing-log` passes a record's target and its place in the code as fields.
    is_from_log: bool,
}

impl Recorder<'_> {
    fn add(&mut self, field: &Field, is_json: bool, write: impl FnOnce(&mut Vec<u8>)) {
        let name = match (field.name(), &mut self.text) {
            ("message", Some(text)) => return write(text),
            ("log.target", _) if self.is_from_log => "target",
            _ if self.is_from_log => return,
            ("level", _) => "_level",
            ("target", _) => "_target",
            ("span", _) => "_span",
            (name, _) => name,
        };
        self.fields.add(name.as_bytes(), is_json, write);
    }

    fn add_json(&mut self, field: &Field, value: impl Serialize) {
        // Writing a number or a boolean to memory cannot fail.
        self.add(field, true, |out| _ = serde_json::to_writer(out, &value));
    }

    /// If formatting fails, the text that came before is kept.
    fn add_text(&mut self, field: &Field, value: fmt::Arguments<'_>) {
        self.add(field, false, |out| _ = fmt::write(&mut Appender(out), value));
    }
}

/// `io::Write::write_fmt` panics if a value fails to format.
struct Appender<'a>(&'a mut Vec<u8>);

impl fmt::Write for Appender<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

impl Visit for Recorder<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add_text(field, format_args!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, false, |out| out.extend_from_slice(value.as_bytes()));
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        self.add(field, false, |out| {
            let chain = std::iter::successors(Some(error), |&error| error.source());
            for (depth, error) in chain.take(1 + MAX_ERROR_SOURCES).enumerate() {
                let separator = if depth == 0 { "" } else { ": " };
                let _ = fmt::write(&mut Appender(out), format_args!("{separator}{error}"));
            }
        });
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        // JSON has no number for NaN or infinity.
        if value.is_finite() { self.add_json(field, value) } else { self.record_debug(field, &value) }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add_json(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add_json(field, value);
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        self.add_json(field, value);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.add_json(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add_json(field, value);
    }
}
