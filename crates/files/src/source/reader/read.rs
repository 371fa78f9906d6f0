//! Reads streams into a batch. Nothing is held between reads: what is not yet an event is read again.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::source::{Allowance, Mode, Turn};
use fishweir_event::{Batch, Chunk, Decoded, End, Flags, Held, NoticeKind, Span, StreamId, Timestamp};
use fishweir_offsets::Step;
use fishweir_seekstate::{Begin, CheckMethod, File, LONG_MATCH_BYTES, Located, Stat};

use super::Reader;
use super::cut_line::{mask_tail, note_end};
use crate::source::context::Context;
use crate::source::nul_tail::{NulTail, data_len};
use crate::source::pool::{Lookup, replaced};
use crate::source::scanner::Scanner;
use crate::source::stream::{Fragment, Packed, Unsaved};

/// A batch with less room than this is sent as it is.
const MIN_READ_BYTES: usize = 16 << 10;
/// Bounds a turn in which many streams turn out to have nothing.
const MAX_STREAMS_A_TURN: usize = 2000;
/// A write sets a file's time just before its size, so a change without growth may be only that.
const SUSPECT_DELAY: Duration = Duration::from_millis(50);

/// Where a read left a stream.
pub(super) enum Outcome {
    /// It has more.
    More,
    /// Its archive is still being checked.
    Checking,
    /// It has been read to its end, but for what is held.
    AtEnd { held: Held, located: Located },
    /// It is to be looked at again after this long.
    Later(Duration),
}

/// Bytes in a batch's buffer: the window before the cursor, then what follows it.
struct Fetched {
    span: Span,
    window_len: usize,
    /// How many of the bytes before the cursor were delivered as a line with no newline. Those that the
    /// window lacks are in the buffer before `span`.
    fragment_len: usize,
    is_at_end: bool,
    /// Whether that has been proved, and is not only taken from the NULs that end the bytes.
    is_sure_of_end: bool,
    /// Why no more could be read.
    error: Option<io::Error>,
}

impl Fetched {
    fn after(&self, consumed: usize) -> Span {
        Span::new(self.span.start as usize + self.window_len + consumed..self.span.end as usize)
    }
}

/// Whether `bytes` add text to a line that ended just before them, in any encoding.
fn extends_line(bytes: &[u8]) -> bool {
    bytes.iter().take(4).find(|byte| !b"\r\0".contains(byte)).is_some_and(|byte| *byte != b'\n')
}

/// How many of `bytes` follow the last newline, in any encoding.
fn unterminated_len(bytes: &[u8]) -> usize {
    let line = &bytes[memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1)..];
    match line {
        _ if line.iter().all(|byte| *byte == 0) => 0,
        [0, ..] => line.len() / 2 * 2,
        _ => line.len(),
    }
}

/// Where the unterminated event starts, if one ends the `consumed` bytes of `chunk`. Its events are those
/// of `batch` from number `first` on, unless a rule has dropped them.
fn fragment_of(batch: &mut Batch, first: usize, chunk: Chunk, consumed: usize) -> Option<u64> {
    let line = memchr::memrchr(b'\n', &batch.slice(chunk.span)[..consumed]).map_or(0, |newline| newline + 1);
    let line = (line < consumed).then_some(chunk.position + line as u64);
    let event = batch.entries_mut(first).last().filter(|it| it.flags.contains(Flags::UNTERMINATED));
    line.into_iter().chain(event.map(|event| event.position)).min()
}

/// One stream's read in progress.
struct Reading<'a> {
    id: StreamId,
    input: usize,
    stat: Stat,
    cursor: u64,
    batch: &'a mut Batch,
    first_event: usize,
    max_events: usize,
    consumed: usize,
    filtered: u64,
}

impl Reader {
    pub(in crate::source) fn read_turn(&mut self, cx: &mut Context, scanner: &Scanner, turn: &mut Turn<'_>) {
        let (input, mut left) = (turn.input, turn.allowance);
        self.queue_due(cx, input);
        self.work[input].queue.begin_turn();
        for _ in 0..MAX_STREAMS_A_TURN {
            let Some(id) = self.next(cx, input) else { return };
            if left.is_none() || cx.is_cut_off() || (left.bytes < MIN_READ_BYTES && left != turn.allowance) {
                return;
            }
            match self.read(cx, scanner, id, input, turn.batch, &mut left) {
                Ok(Outcome::More) => {
                    // Decompression cannot jump, so an archive keeps its place among the large ones.
                    let queue = &mut self.work[input].queue;
                    let is_archive = cx.catalog.get(id).is_some_and(|record| record.is_archive());
                    if cx.mode == Mode::Follow && (!is_archive || queue.is_reading_small()) {
                        queue.rotate();
                    }
                    return;
                }
                // It keeps its place, so that few checks take memory at once.
                Ok(Outcome::Checking) => return,
                Ok(Outcome::AtEnd { held, located }) => self.rest(cx, scanner, id, held, located),
                Ok(Outcome::Later(delay)) => self.wake_after(cx, id, delay),
                Err(error) => self.fail(cx, scanner, id, &error),
            }
        }
    }

    fn read(
        &mut self,
        cx: &mut Context,
        scanner: &Scanner,
        id: StreamId,
        input: usize,
        batch: &mut Batch,
        left: &mut Allowance,
    ) -> io::Result<Outcome> {
        let located = match self.look(cx, id, input)? {
            Ok(located) => located,
            Err(delay) => return Ok(Outcome::Later(delay)),
        };
        let record = cx.catalog.get(id).ok_or_else(replaced)?;
        let stream = cx.streams.get_mut(&id).ok_or_else(replaced)?;
        if !record.is_archive() {
            stream.check = None;
        } else if let Some(content) = cx.pool.get(&located.stat)
            && !stream.check.get_or_insert_default().advance(content, located.stat, cx.remote.is_some())?
        {
            return Ok(Outcome::Checking);
        }
        let known = stream.metadata.clone();
        let metadata = known.unwrap_or_else(|| Arc::new(cx.metadata(input, record.path())));
        cx.streams.get_mut(&id).ok_or_else(replaced)?.label(&metadata);
        batch.begin_run(id, metadata);
        let (stat, cursor, is_archive) = (located.stat, record.cursor().offset, record.is_archive());
        let (first_event, max_events) = (batch.len(), left.events);
        let mut reading =
            Reading { id, input, stat, cursor, batch, first_event, max_events, consumed: 0, filtered: 0 };

        let (mut fetched, mut held, hole_end) = self.fetch_events(cx, &mut reading, left.bytes)?;
        let rest = reading.batch.slice(fetched.after(reading.consumed));
        let has_nul_tail = fetched.is_at_end && (held == Held::Nuls || rest.ends_with(&[0, 0]));
        let data_end = cursor + (reading.consumed + data_len(rest)) as u64;
        if let Some(stream) = cx.streams.get_mut(&id).filter(|_| fetched.is_sure_of_end) {
            stream.nul_tail = has_nul_tail.then(|| Box::new(NulTail::new(stat, data_end, cx.now.monotonic)));
        }
        if fetched.is_at_end && fetched.error.is_none() && matches!(held, Held::Line | Held::Event) {
            let end = self.ending(cx, scanner, id, held, &stat);
            if end != End::More {
                held = self.decode(cx, &mut reading, &fetched, end);
            }
        }

        if fetched.is_at_end && !fetched.after(0).is_empty() {
            note_end(cx, id, input, reading.batch.slice(fetched.span));
        }
        let known_bytes = if is_archive || has_nul_tail { data_end } else { stat.size };
        self.advance(cx, &mut reading, &fetched, hole_end, known_bytes, has_nul_tail && !is_archive);
        let events = reading.batch.len() - first_event + reading.filtered as usize;
        let bytes = left.bytes.saturating_sub(reading.consumed.max(fetched.after(0).len()));
        *left = Allowance { events: left.events.saturating_sub(events), bytes };

        let read_end = cursor + fetched.after(0).len() as u64;
        let is_past_goal =
            cx.mode == Mode::ToEnd && !is_archive && cx.streams.get(&id).is_some_and(|s| read_end > s.goal);
        match fetched.error.take() {
            _ if held == Held::Limit => Ok(Outcome::More),
            Some(error) => Err(error),
            // The file is being written, so its last line is not waited for.
            None if is_past_goal => Ok(Outcome::AtEnd { held: Held::Limit, located }),
            None if fetched.is_at_end => Ok(Outcome::AtEnd { held, located }),
            None => Ok(Outcome::More),
        }
    }

    /// Opens the stream's file and makes sure that it can be read on. `Err` inside says to wait.
    fn look(
        &mut self,
        cx: &mut Context,
        id: StreamId,
        input: usize,
    ) -> io::Result<Result<Located, Duration>> {
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else {
            return Err(replaced());
        };
        let (was, was_open, is_archive) =
            (*record.stat(), cx.pool.is_open(record.stat()), record.is_archive());
        // A displaced stream has only its descriptor, and not even that if another has reused its inode.
        let is_lost =
            || !cx.pool.is_vouched_for(&was) || cx.remote.is_some() || cx.catalog.in_file(&was).is_some();
        if record.displaced_ns().is_some() && is_lost() {
            return Err(replaced());
        }
        let content = cx.pool.open(record.path(), &was)?;
        let located = if was_open { content.stat()? } else { content.as_opened() };
        let stat = located.stat;
        if let Some(error) = stream
            .row
            .error
            .clone()
            .filter(|_| stream.saved.stuck_at.as_deref() == Some(&(stat.size, stat.modified_ns)))
        {
            return Err(io::Error::new(io::ErrorKind::InvalidData, error));
        }
        let (has_grown, settings) = (stat.size > was.size, &cx.inputs[input].identity);
        let has_changed = (stat.size, stat.modified_ns) != (was.size, was.modified_ns);
        // The window that each read starts with vouches for an open file that has only grown.
        let is_append = (has_grown || (stream.nul_tail.is_some() && stat.size == was.size))
            && was_open
            && record.may_grow()
            && settings.check == CheckMethod::Endpoint
            && (!is_archive || content.packed_bytes_left().is_some());
        if has_changed && !is_append {
            if stat.size == was.size && !std::mem::replace(&mut stream.is_suspect, true) {
                return Ok(Err(SUSPECT_DELAY));
            }
            let (path, source) = (record.path().clone(), cx.inputs[input].name.clone());
            let file = File { path, stat, source, settings: settings.clone(), begin: Begin::Start };
            if !cx.catalog.confirm(
                id,
                &file,
                &mut Lookup { pool: &mut cx.pool, inputs: &cx.inputs, now: cx.now.monotonic },
            )? {
                return Err(replaced());
            }
        }
        if is_archive {
            cx.pool.start_unpacking(&stat);
        }
        cx.pool.vouch_for(&stat);
        stream.is_suspect = false;
        stream.note_stat(&stat, cx.now);
        Ok(Ok(located))
    }

    /// Reads and decodes, with ever more bytes until that gives an event or reaches the end. It also
    /// returns where a hole ends, if the bytes end in one.
    fn fetch_events(
        &mut self,
        cx: &mut Context,
        reading: &mut Reading<'_>,
        mut wanted: usize,
    ) -> io::Result<(Fetched, Held, Option<u64>)> {
        let most = cx.inputs[reading.input]
            .decoder()
            .window_bytes()
            .max(LONG_MATCH_BYTES as usize)
            .next_multiple_of(4);
        let (start, mut hole_end) = (reading.batch.buffer().len(), None);
        let tail = cx.streams.get(&reading.id).and_then(|stream| stream.nul_tail.as_ref());
        let is_rationed = wanted < Allowance::FULL.bytes;
        wanted = tail.map_or(wanted, |tail| wanted.min(tail.read_bytes));
        loop {
            let mut fetched = self.fetch(cx, reading, wanted)?;
            if let Some(tail) = cx.streams.get_mut(&reading.id).and_then(|stream| stream.nul_tail.as_mut()) {
                let bytes = reading.batch.slice(fetched.after(0));
                fetched.is_at_end |= tail.is_reached(reading.stat, reading.cursor, bytes, cx.now.monotonic);
            }
            let held = self.decode(cx, reading, &fetched, End::More);
            if reading.consumed > 0 || fetched.is_at_end || held == Held::Limit {
                return Ok((fetched, held, None));
            }
            let fetched_end = reading.cursor + fetched.after(0).len() as u64;
            if wanted < most {
                if is_rationed {
                    // Going over the allowance is for one event only.
                    reading.max_events = 1;
                }
                wanted = (wanted * 4).max(256).min(most);
            } else if hole_end.is_some() {
                // They are still NULs, now that data has been seen after them: a hole, and not yet unwritten.
                let held = self.decode(cx, reading, &fetched, End::Gap);
                return Ok((
                    fetched,
                    held,
                    hole_end.filter(|_| reading.cursor + reading.consumed as u64 == fetched_end),
                ));
            } else {
                let content = cx.pool.get(&reading.stat).ok_or_else(replaced)?;
                hole_end = content.find_data(fetched_end)?;
                if hole_end.is_none() {
                    (fetched.is_at_end, fetched.is_sure_of_end) = (true, true);
                    return Ok((fetched, held, None));
                }
                wanted = most;
            }
            reading.batch.truncate_buffer(start);
        }
    }

    /// Reads up to `wanted` bytes from the cursor on, and checks the window before them.
    fn fetch(&mut self, cx: &mut Context, reading: &mut Reading<'_>, wanted: usize) -> io::Result<Fetched> {
        let record = cx.catalog.get(reading.id).ok_or_else(replaced)?;
        let content = cx.pool.open(record.path(), &reading.stat)?;
        let (window_len, is_archive) = (record.window_len(), record.is_archive());
        let checked = wanted.max(record.confirming_len() - window_len);
        // Reading no further than the size keeps the recorded time as late as any line that was read.
        let available = if is_archive { u64::MAX } else { reading.stat.size.saturating_sub(reading.cursor) };
        let fragment = cx.streams.get(&reading.id).and_then(|stream| stream.saved.fragment.as_ref());
        let known_len = fragment.map_or(Some(0), |it| {
            Some(reading.cursor.saturating_sub(it.offset) as usize).filter(|len| *len > 0)
        });
        let extra = known_len.unwrap_or_else(|| record.last_line_reach()).saturating_sub(window_len);
        let buffer = reading.batch.spare(extra + window_len + available.min(checked as u64) as usize);
        let (from, mut filled, mut error) = (reading.cursor - (extra + window_len) as u64, 0, None);
        let check = cx.streams.get(&reading.id).and_then(|stream| stream.check.as_ref());
        while filled < buffer.len() && error.is_none() {
            let (offset, rest) = (from + filled as u64, &mut buffer[filled..]);
            let allowed = check.map_or(Ok(rest.len()), |check| check.allow(offset, rest.len()));
            match allowed.and_then(|len| content.read_as(is_archive, offset, &mut rest[..len])) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(cause) => error = Some(cause),
            }
        }
        let fragment_len = known_len.unwrap_or_else(|| unterminated_len(&buffer[..extra + window_len]));
        let (buffer, filled) = (&buffer[extra..], filled.saturating_sub(extra));
        let is_at_end =
            filled <= window_len + wanted && (filled < buffer.len() || available <= wanted as u64);
        if !record.confirms(&buffer[..filled]) {
            return Err(error.filter(|_| filled < record.confirming_len()).unwrap_or_else(replaced));
        }
        // This comes second, so that it also vouches for the bytes that have just been read.
        if cx.remote.is_none() && !record.confirms_last_line(|at, line| content.read_as(false, at, line))? {
            return Err(replaced());
        }
        reading.batch.fill(extra);
        let span = reading.batch.fill(filled.min(window_len + wanted));
        let error = error.filter(|_| is_at_end);
        Ok(Fetched { span, window_len, fragment_len, is_at_end, is_sure_of_end: is_at_end, error })
    }

    /// Decodes what is left of `fetched`. If that is the rest of a line which was delivered, the line is
    /// decoded whole: a tail alone would escape its parser and its redactions.
    fn decode(&mut self, cx: &mut Context, reading: &mut Reading<'_>, fetched: &Fetched, end: End) -> Held {
        let Some(stream) = cx.streams.get(&reading.id) else { return Held::Nothing };
        let (first, rest) = (reading.batch.len(), fetched.after(reading.consumed));
        let room = reading.max_events.saturating_sub(first - reading.first_event + reading.filtered as usize);
        let fragment = stream.saved.fragment.as_ref().filter(|_| extends_line(reading.batch.slice(rest)));
        let again = fragment.map_or(0, |_| fetched.fragment_len);
        let (is_completed, cursor) = (fragment.is_some(), reading.cursor + reading.consumed as u64);
        let mut span = Span::new(rest.start as usize - again..rest.end as usize);
        let position = cursor - again as u64;
        if cx.catalog.get(reading.id).is_some_and(|record| record.start() == position) {
            span = mask_tail(cx, reading.id, reading.input, reading.batch, span).unwrap_or(span);
        }
        let Some(stream) = cx.streams.get_mut(&reading.id) else { return Held::Nothing };
        let fragment = stream.saved.fragment.as_ref().filter(|_| is_completed);
        let before = fragment.map_or(&stream.saved.decode, |fragment| &fragment.decode);
        let chunk = Chunk {
            span,
            position,
            end,
            // The line's first part may end before the cursor, if the line is now over the size limit.
            max_events: if again > 0 && room == 1 { 2 } else { room },
            modified: Timestamp::from_nanos(reading.stat.modified_ns),
        };
        let mut state = before.unpack();
        let (decoder, _) = &mut cx.inputs[reading.input].decoders[stream.decoder as usize];
        let Decoded { consumed, held, filtered, unparsed, note, .. } =
            decoder.decode(&mut state, reading.batch, chunk);
        if again > 0 && consumed <= again {
            reading.batch.truncate(first);
            return held;
        }
        if consumed > 0 {
            let fragment = (end == End::Finished).then(|| fragment_of(reading.batch, first, chunk, consumed));
            stream.saved.fragment =
                fragment.flatten().map(|offset| Fragment { offset, decode: before.clone() }.into());
            stream.awaits_newline = false;
        }
        let repeats = reading.batch.entries_mut(first).iter_mut().take_while(|it| it.position < cursor);
        for (entry, position) in repeats.zip(cursor..) {
            // The fragment has the id that goes with the line's start.
            (entry.position, entry.flags) = (position, entry.flags | Flags::COMPLETED);
        }
        stream.saved.decode = Packed::new(&state);
        let consumed = consumed - again;
        reading.consumed += consumed;
        reading.filtered += filtered;
        cx.checkpointer.changes.filtered += filtered;
        cx.checkpointer.changes.unparsed += unparsed;
        if let Some(note) = note {
            let file = stream.row.file.clone();
            cx.notify(NoticeKind::Note, file.as_ref().as_ref(), note);
        }
        held
    }

    /// Moves the stream's record and row past what was consumed.
    fn advance(
        &mut self,
        cx: &mut Context,
        reading: &mut Reading<'_>,
        fetched: &Fetched,
        hole_end: Option<u64>,
        known_bytes: u64,
        is_exact: bool,
    ) {
        let Reading { id, stat, cursor, consumed, .. } = *reading;
        let read = reading.batch.slice(fetched.span);
        let used = fetched.window_len + consumed;
        cx.catalog.advance(id, &read[..used]);
        if let Some(hole_end) = hole_end {
            cx.catalog.pass_hole(id, (hole_end - cursor - consumed as u64) / 4 * 4);
        }
        let was = cx.catalog.get(id).map(|record| *record.stat());
        cx.catalog.observe(id, stat, cx.now.wall.as_nanos());
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let (offset, mut packed_bytes_left) = (record.cursor().offset, 0);
        if let Some(content) = cx.pool.get(&stat).filter(|_| record.is_archive()) {
            content.keep(
                &read[used.saturating_sub(record.window_len())..],
                cursor + fetched.after(0).len() as u64,
            );
            packed_bytes_left = content.packed_bytes_left().unwrap_or(0);
        }
        let before = (stream.saved.known_bytes, stream.row.error.is_some());
        stream.saved.known_bytes = if is_exact { known_bytes } else { known_bytes.max(before.0) }.max(offset);
        if consumed > 0 || (before.1 && fetched.error.is_none()) {
            let records = (reading.batch.len() - reading.first_event) as u64 + reading.filtered;
            stream.step(Step::Advance { offset, records }, cx.now);
            stream.saved.stuck_at = None;
        }
        stream.row.size = stream.saved.known_bytes.max(offset + packed_bytes_left);
        let has_news = before != (stream.saved.known_bytes, stream.row.error.is_some()) || was != Some(stat);
        cx.checkpointer.changes.read_bytes += offset - cursor;
        if consumed > 0 {
            self.progress.has_read = true;
        } else {
            reading.batch.truncate_buffer(fetched.span.start as usize);
        }
        cx.touch(
            id,
            if consumed > 0 {
                Unsaved::Now
            } else if has_news {
                Unsaved::Soon
            } else {
                Unsaved::No
            },
        );
    }
}
