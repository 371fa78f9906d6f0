//! Events made of several lines or container records.
//!
//! An event is gathered by looking ahead from its first record, and nothing changes until it is whole. When
//! stdout and stderr interleave, that takes records from beyond the cursor. The state then notes how far
//! each lane is delivered, and the cursor steps over those records when it gets to them.

use std::time::Duration;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::container::{self, Lane};
use super::frame::{Pass, Text, bytes_of, flags};
use super::lines::{Ending, Next, Piece, Place};
use super::trace::Trace;
use super::{Decoding, DecodingError, End, EventStart, Held};
use crate::fields::columns::split_quoted;
use crate::fields::csv;
use crate::time::Reader;
use crate::{Batch, FieldEntry, Flags, Parser, Span, TimeState, Timestamp};

/// The most lines of an exception's message that wait to see whether its frames follow.
const MESSAGE_LINES: usize = 32;
/// The most lines in one row of CSV. A quote that is still open after them was a stray.
const ROW_LINES: usize = 1000;
/// How long a row waits for its closing quote. A writer's buffer can end anywhere, so this is generous.
const ROW_TIMEOUT: Duration = Duration::from_secs(30);

/// How far one lane of a stream has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LaneState {
    /// Its records that end by this stream offset are delivered. Zero once the cursor has caught up.
    delivered: u64,
    open: Open,
}

/// What a lane's last event left unfinished when it reached the size limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Open {
    #[default]
    Nothing,
    Line,
    Event,
}

#[derive(Debug)]
enum Start {
    EveryLine,
    Timestamp,
    Indent,
    Pattern(Regex),
    Auto,
    /// Each line that is not inside a quoted value of CSV.
    Row,
}

/// What a line is to the event before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Begins,
    Joins,
    /// It joins if a later line does.
    May,
}

#[derive(Debug)]
pub(super) struct Joiner {
    start: Start,
    /// How long an event waits for more lines, if it can have several.
    pub(super) timeout: Option<Duration>,
    is_container: bool,
    /// How many source bytes an event's records may be spread over.
    pub(super) reach: usize,
    reader: Reader,
    /// The latest record, converted to UTF-8.
    converted: Batch,
    /// The latest record's text, if it is not in the chunk.
    copy: Vec<u8>,
}

/// A line, or a piece of one, out of its wrapper.
struct Record {
    lane: Lane,
    /// Where its text is in the chunk, or `None` for [`Joiner::copy`].
    text: Option<std::ops::Range<usize>>,
    time: Option<Timestamp>,
    /// `Cut` stands for a container's partial line too.
    ending: Ending,
}

/// An event so far.
#[derive(Clone)]
struct Gathered {
    text: Text,
    len: usize,
    /// How its last record ends, and the place after that record.
    ending: Ending,
    end: Place,
    open: Open,
    /// The stream's time state after its lines.
    time: TimeState,
    trace: Trace,
    /// How many lines have joined as more of a Python exception's message.
    message_lines: u8,
    /// Whether no later line can join it.
    is_closed: bool,
}

impl Joiner {
    /// `None` if every line is an event as it stands.
    pub(super) fn new(decoding: &Decoding, line_limit: usize) -> Result<Option<Self>, DecodingError> {
        let (multiline, is_container) = (decoding.multiline.as_ref(), decoding.container);
        let is_csv = decoding.parser.as_ref().is_some_and(Parser::is_csv);
        let refuse = |cause: &dyn ToString| DecodingError::new("multiline", cause.to_string());
        let start = match multiline.map(|multiline| &multiline.start) {
            None if is_csv => Start::Row,
            None if !is_container => return Ok(None),
            None => Start::EveryLine,
            Some(EventStart::Timestamp) => Start::Timestamp,
            Some(EventStart::Auto) if is_csv => Start::Row,
            Some(EventStart::Auto) => Start::Auto,
            Some(EventStart::Indent) => Start::Indent,
            Some(EventStart::Pattern(pattern)) if pattern.is_empty() => {
                return Err(refuse(&"the pattern is empty"));
            }
            Some(EventStart::Pattern(pattern)) => {
                Start::Pattern(Regex::new(pattern).map_err(|e| refuse(&e))?)
            }
        };
        if multiline.is_some_and(|multiline| multiline.timeout.is_zero()) {
            return Err(refuse(&"the timeout must be longer than zero"));
        }
        Ok(Some(Self {
            start,
            timeout: multiline.map(|multiline| multiline.timeout).or(is_csv.then_some(ROW_TIMEOUT)),
            is_container,
            reach: 2 * line_limit,
            reader: Reader::default(),
            converted: Batch::new(),
            copy: Vec::new(),
        }))
    }

    /// Returns how far it got, and why it stopped.
    pub(super) fn each_event(&mut self, pass: &mut Pass<'_>, place: Place) -> (Place, Held) {
        let (place, held) = self.emit_events(pass, place);
        for lane in &mut pass.state.lanes {
            if lane.delivered <= pass.chunk.position + place.at as u64 {
                lane.delivered = 0;
            }
        }
        (place, held)
    }

    fn emit_events(&mut self, pass: &mut Pass<'_>, mut place: Place) -> (Place, Held) {
        let full = pass.batch.len().saturating_add(pass.chunk.max_events);
        let mut names = None;
        loop {
            let piece = match pass.lines.piece(&mut place) {
                Ok(piece) => piece,
                Err(held) => return (place, held),
            };
            let record = self.record(pass, place, &piece);
            let lane = &mut pass.state.lanes[record.lane as usize];
            if pass.chunk.position + piece.next.at as u64 <= lane.delivered {
                place = piece.next;
                continue;
            }
            if self.text(pass.lines.bytes, &record).is_empty() {
                if lane.open == Open::Line && record.ending != Ending::Cut {
                    lane.open = Open::Nothing;
                }
                place = piece.next;
                continue;
            }
            if pass.batch.len() >= full {
                return (place, Held::Limit);
            }
            let (first_entry, made_len) = (pass.batch.len(), pass.made.used);
            match self.emit_event(pass, place, piece.next, &record) {
                Ok(next) => place = next,
                Err(held) => {
                    pass.made.truncate_buffer(made_len);
                    return (place, held);
                }
            }
            if record.lane != Lane::Bare {
                name_lane(pass, &mut names, record.lane, first_entry);
            }
        }
    }

    #[inline(always)]
    fn record(&mut self, pass: &Pass<'_>, place: Place, piece: &Piece) -> Record {
        let mut line = &pass.lines.bytes[piece.text.clone()];
        let is_source = pass.lines.charset.keeps(line);
        if !is_source {
            self.converted.clear();
            pass.lines.charset.convert(line, &mut self.converted);
            line = self.converted.buffer();
        }
        let mut record =
            Record { lane: Lane::Bare, text: Some(0..line.len()), time: None, ending: piece.ending };
        if self.is_container
            && !place.in_line
            && piece.ending != Ending::Cut
            && let Some(wrapper) = container::unwrap(&mut self.reader, line, &mut self.copy)
        {
            let ending = if wrapper.is_partial { Ending::Cut } else { piece.ending };
            record = Record { lane: wrapper.lane, text: wrapper.text, time: Some(wrapper.time), ending };
        }
        match record.text.take() {
            Some(text) if is_source => {
                record.text = Some(piece.text.start + text.start..piece.text.start + text.end)
            }
            Some(text) => line[text].clone_into(&mut self.copy),
            None => {}
        }
        record
    }

    #[inline]
    fn text<'a>(&'a self, source: &'a [u8], record: &Record) -> &'a [u8] {
        record.text.clone().map_or(&self.copy, |range| &source[range])
    }

    /// Emits the event whose first record lies from `start` to `end`, and returns the cursor's next place.
    #[inline(always)]
    fn emit_event(
        &mut self,
        pass: &mut Pass<'_>,
        start: Place,
        end: Place,
        first: &Record,
    ) -> Result<Place, Held> {
        let (source, lane) = (pass.lines.bytes, first.lane as usize);
        let continues = start.in_line || pass.state.lanes[lane].open != Open::Nothing;
        let line = self.text(source, first);
        let text = match first.text.clone() {
            Some(range) => Text::Source(range),
            None => Text::Made(pass.made.append(line).start as usize),
        };
        let mut event = Gathered {
            text,
            len: line.len(),
            ending: first.ending,
            end,
            open: Open::Nothing,
            time: pass.state.time,
            trace: if matches!(self.start, Start::Auto) { Trace::begun_by(line) } else { Trace::None },
            message_lines: 0,
            is_closed: match self.start {
                Start::Row => {
                    continues || first.ending == Ending::Cut || csv::ends_in_quotes(line, false) != Some(true)
                }
                _ => matches!(self.start, Start::EveryLine),
            },
        };
        let by_timestamp = matches!(self.start, Start::Timestamp);
        if by_timestamp && !continues {
            pass.finder.find(&mut event.time, line, pass.chunk.modified);
        }
        let mut passed_over = None;
        if !event.is_closed || event.ending == Ending::Cut {
            let mut certain = None;
            passed_over = self.gather(pass, start, first, &mut event, &mut certain)?;
            if let Some(certain) = certain {
                event = certain;
                event.rewind(pass.made);
            }
        }

        pass.state.time = event.time;
        match first.time {
            Some(time) => pass.state.time.set_last(time),
            None if by_timestamp || continues => {}
            None => pass.read_time(&event.text),
        }
        let mut flags = flags(continues || event.open != Open::Nothing, event.ending);
        if self.is_container && first.lane == Lane::Bare {
            flags = flags | Flags::UNPARSED;
        }
        pass.emit(event.text, start.at, flags);
        let delivered = pass.chunk.position + event.end.at as u64;
        pass.state.lanes[lane] = LaneState { delivered, open: event.open };
        Ok(passed_over.filter(|place| place.at < event.end.at).unwrap_or(event.end))
    }

    /// Adds the records that follow `first` to its event. Returns the place of the first record of another
    /// lane that it passed over, or why the event has to wait. If the last lines only may belong to the event,
    /// `certain` is the event without them.
    fn gather(
        &mut self,
        pass: &mut Pass<'_>,
        start: Place,
        first: &Record,
        event: &mut Gathered,
        certain: &mut Option<Gathered>,
    ) -> Result<Option<Place>, Held> {
        let (mut place, mut latest) = (event.end, first.time);
        let (mut passed_over, mut blank_lines, mut doubtful_lines) = (None, 0, 0);
        let most_doubtful = if matches!(self.start, Start::Row) { ROW_LINES } else { MESSAGE_LINES };
        // The event as it was before a partial line began.
        let mut whole_lines = None;
        loop {
            let in_line = event.ending == Ending::Cut;
            if !in_line && event.is_closed {
                return Ok(passed_over);
            }
            let is_far = place.at - start.at > self.reach;
            // The next part of a line that is over the limit cannot fit.
            if place.in_line && place.at == event.end.at {
                event.open = Open::Line;
                return Ok(passed_over);
            }
            let piece = match pass.lines.next(place) {
                Next::Piece(piece) => piece,
                Next::End | Next::Incomplete if pass.chunk.end == End::Idle => {
                    if in_line {
                        *event = whole_lines.ok_or(Held::Line)?;
                        event.rewind(pass.made);
                    }
                    return Ok(passed_over);
                }
                Next::Incomplete => return Err(Held::Line),
                Next::End if !pass.lines.is_final => {
                    return Err(if in_line { Held::Line } else { Held::Event });
                }
                Next::End | Next::Skip(_) => {
                    if in_line {
                        event.ending = Ending::Unterminated;
                    }
                    return Ok(passed_over);
                }
            };
            let record = self.record(pass, place, &piece);
            let line = self.text(pass.lines.bytes, &record);
            if record.lane != first.lane {
                // A busy neighbour keeps the stream from ever being idle, but its times show the wait.
                let waited = record.time.zip(latest).map(|(now, then)| now.since(then));
                if is_far
                    || !in_line && waited.zip(self.timeout).is_some_and(|(waited, timeout)| waited > timeout)
                {
                    event.open = if in_line { Open::Line } else { Open::Nothing };
                    return Ok(passed_over);
                }
                passed_over = passed_over.or(Some(place));
            } else if line.is_empty() && !in_line {
                if is_far {
                    return Ok(passed_over);
                }
                blank_lines += usize::from(record.ending != Ending::Cut);
            } else {
                let mut verdict = Verdict::Joins;
                if !in_line {
                    verdict = self.judge(pass, event, line);
                    doubtful_lines = if verdict == Verdict::May { doubtful_lines + 1 } else { 0 };
                    if verdict == Verdict::Begins || doubtful_lines > most_doubtful {
                        return Ok(passed_over);
                    }
                }
                if verdict == Verdict::May {
                    certain.get_or_insert_with(|| event.clone());
                } else if !in_line {
                    *certain = None;
                }
                let newlines = if in_line { 0 } else { blank_lines + 1 };
                if is_far || !line.is_empty() && event.len + newlines + line.len() > pass.limit {
                    event.open = if in_line { Open::Line } else { Open::Event };
                    return Ok(passed_over);
                }
                if !in_line && record.ending == Ending::Cut {
                    whole_lines = Some(event.clone());
                }
                event.extend(pass, newlines, line, &record);
                (event.end, latest, blank_lines) = (piece.next, record.time, 0);
            }
            place = piece.next;
        }
    }

    #[inline(always)]
    fn judge(&self, pass: &mut Pass<'_>, event: &mut Gathered, line: &[u8]) -> Verdict {
        let begins_if = |begins| if begins { Verdict::Begins } else { Verdict::Joins };
        let modified = pass.chunk.modified;
        match &self.start {
            Start::EveryLine => Verdict::Begins,
            Start::Timestamp => {
                // What a line shows counts once, with the event that it is in.
                let mut time = event.time;
                let verdict = match pass.finder.is_stamped(&mut time, line, modified) {
                    false if !time.has_stamps() => event.trace.judge_by_indent(line),
                    is_stamped => begins_if(is_stamped),
                };
                if verdict == Verdict::Joins {
                    event.time = time;
                }
                verdict
            }
            Start::Indent => event.trace.judge_by_indent(line),
            Start::Pattern(pattern) => begins_if(pattern.is_match(line)),
            Start::Auto => {
                let text = bytes_of(&event.text, pass.lines.bytes, pass.made);
                match event.trace.judge(text, line) {
                    Verdict::May if pass.finder.is_stamped(&mut { event.time }, line, modified) => {
                        Verdict::Begins
                    }
                    // Nothing marks the end of a Python exception's message but the logger's next stamp.
                    Verdict::May
                        if event.trace == Trace::PythonMessage
                            && usize::from(event.message_lines) < MESSAGE_LINES
                            && event.time.has_settled_stamps()
                            && pass.finder.is_stamped(&mut { event.time }, text, modified) =>
                    {
                        event.message_lines += 1;
                        Verdict::Joins
                    }
                    verdict => verdict,
                }
            }
            Start::Row => match csv::ends_in_quotes(line, true) {
                // One value ends and another begins, so the first quote was no stray.
                Some(true) if split_quoted(line).is_some() => Verdict::Joins,
                Some(true) => Verdict::May,
                closes => {
                    event.is_closed = true;
                    begins_if(closes.is_none())
                }
            },
        }
    }
}

impl Gathered {
    /// Adds `line`, the text of `record`. Lines that only line feeds part stay where they are.
    #[inline]
    fn extend(&mut self, pass: &mut Pass<'_>, newlines: usize, line: &[u8], record: &Record) {
        self.len += newlines + line.len();
        self.ending = record.ending;
        if let Text::Source(range) = &mut self.text {
            if let Some(next) = record.text.as_ref().filter(|next| next.start == range.end + newlines) {
                range.end = next.end;
                return;
            }
            self.text = Text::Made(pass.made.append(&pass.lines.bytes[range.clone()]).start as usize);
        }
        pass.made.spare(newlines).fill(b'\n');
        pass.made.fill(newlines);
        pass.made.append(line);
    }

    /// Forgets what was added to the scratch buffer since this was the event.
    fn rewind(&self, made: &mut Batch) {
        if let Text::Made(start) = self.text {
            made.truncate_buffer(start + self.len);
        }
    }
}

/// Gives the entries from `first_entry` on their `stream` field. Its text is added once for each chunk.
#[inline]
fn name_lane(pass: &mut Pass<'_>, names: &mut Option<usize>, lane: Lane, first_entry: usize) {
    const TEXT: &[u8] = b"streamstdoutstderr";
    let at = *names.get_or_insert_with(|| pass.batch.used + pass.made.append(TEXT).start as usize);
    let word = |index: usize| Span::new(at + 6 * index..at + 6 * index + 6);
    let first_field = pass.batch.fields.len() as u32;
    for (entry, field) in pass.batch.entries[first_entry..].iter_mut().zip(first_field..) {
        (entry.first_field, entry.field_count) = (field, 1);
        pass.batch.fields.push(FieldEntry { name: word(0), value: word(lane as usize), is_json: false });
    }
}
