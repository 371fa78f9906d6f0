//! Applies the catalog's decisions to the streams.

use std::cmp::Reverse;
use std::path::Path;
use std::time::Duration;

use fishweir_event::source::Mode;
use fishweir_event::{Notice, NoticeKind, StreamId, Timestamp};
use fishweir_offsets::{Row, Status};
use fishweir_seekstate::{Begin, Contents, Decision, File, FileVerdict, Name, Reason, is_archive_fault};

use super::unassigned::why_not_text;
use super::walk::{Covers, Found, is_by_template};
use super::{Scanner, Update};
use crate::source::checkpointer::SaveDue;
use crate::source::context::Context;
use crate::source::history::History;
use crate::source::input::{choose_decoder, note_unused_drop};
use crate::source::pattern::Pattern;
use crate::source::pool::Priority;
use crate::source::stream::{EncodedState, Saved, Stream};

/// Enough of a file's start to hold its byte-order mark and its column names.
const PRIMING_BYTES: usize = 8 << 10;
/// How far behind another machine's clock may be.
const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// A file of a scan, with the catalog's decision about it.
#[derive(Clone, Copy)]
pub(super) struct Decided<'a> {
    pub(super) found: &'a Found,
    pub(super) file: &'a File,
    pub(super) decision: &'a Decision,
    /// Why it is skipped, if it is new and [`Begin::Skip`] applies.
    pub(super) skip_reason: &'static str,
}

/// The decoder's state for a stream that is not read from its `start`, where its encoding and columns are given.
fn primed_state(cx: &mut Context, file: &File, start: u64, input: usize) -> EncodedState {
    let mut head = vec![0; PRIMING_BYTES];
    let read = cx.pool.contents(&cx.inputs, cx.now).read(file, start, &mut head).unwrap_or(0);
    EncodedState::new(&cx.inputs[input].decoders[0].0.prime(&head[..read]))
}

/// Whether the finished or skipped stream `id` has more after all, or is a live log that was only away.
fn should_reopen(cx: &mut Context, id: StreamId, Decided { found, file, decision, .. }: Decided<'_>) -> bool {
    let (Some(stream), Some(record)) = (cx.streams.get(&id), cx.catalog.get(id)) else { return false };
    if !stream.row.status.is_terminal() || record.is_stat_only() {
        return false;
    }
    let is_skipped = stream.row.status == Status::Skipped;
    let has_returned = matches!(decision.reason, Reason::Continues(_)) && !is_skipped;
    let is_live_log =
        !record.is_archive() && !record.name().may_be_rotated() && !is_by_template(&found.covers);
    if is_live_log && (has_returned || (stream.scan.is_by_template && !is_skipped)) {
        return true;
    }
    // A skipped file's unfinished last line does not count as more.
    let from = if is_skipped { stream.saved.known_bytes } else { decision.offset };
    if record.is_archive() {
        cx.pool.start_unpacking(&file.stat);
    }
    let may_have_more = decision.verdict == FileVerdict::ReadOn
        || stream.saved.lost_bytes > 0
        || (has_returned && stream.saved.ended_without_file);
    // The file is not checked again until it changes, so one that cannot be read now is reopened.
    let data = may_have_more.then(|| cx.pool.open(&file.path, &file.stat)?.find_data(from));
    data.is_some_and(|data| data.map_or_else(|error| !is_archive_fault(&error), |at| at.is_some()))
}

/// Replaces the finished or skipped stream `id` with one that goes on from its offset, since a terminal status
/// never changes.
fn reopen(cx: &mut Context, id: StreamId) -> StreamId {
    let Some(renewed) = cx.catalog.continue_with_new_id(id) else { return id };
    if let Some(old) = cx.forget(id) {
        let row =
            Row { status: Status::InProgress, error: None, updated_ns: cx.now.wall.as_nanos(), ..old.row };
        let saved = Saved { lost_bytes: 0, ended_without_file: false, ..old.saved };
        cx.streams.insert(renewed, Box::new(Stream::new(row, saved)));
        cx.mark_changed(renewed, SaveDue::Now);
    }
    renewed
}

/// Opens the live logs that changed last, so that they can be followed if they are moved away.
pub(super) fn open_live_files(cx: &mut Context, found: &[Found]) {
    if cx.mode == Mode::ToEnd || cx.is_remote() {
        return;
    }
    let is_live = |found: &&Found| {
        cx.stream_at(&found.path).is_some_and(Stream::is_in_progress) && !cx.pool.is_open(&found.stat)
    };
    let mut live: Vec<_> = found.iter().filter(is_live).collect();
    live.sort_by_key(|found| Reverse(found.stat.modified_ns));
    for found in live {
        if cx.pool.has_room() && cx.pool.open(&found.path, &found.stat).is_ok() {
            cx.pool.set_priority(&found.stat, Priority::Idle);
        }
    }
}

impl Scanner {
    pub(super) fn apply_decision(&mut self, cx: &mut Context, decided: Decided<'_>) {
        let Decided { found, file, decision, .. } = decided;
        let input = self.scope.patterns[found.pattern()].input;
        let Some(id) = decision.stream else {
            return self.leave_unassigned(cx, file, input, &decision.reason);
        };
        self.forget_unassigned(cx, &file.path);
        if let Some(doubt) = &decision.doubt {
            let stream = cx.streams.get_mut(&id);
            if stream.is_none_or(|it| !std::mem::replace(&mut it.scan.has_reported_doubt, true)) {
                cx.notify(NoticeKind::Note, &file.path, doubt);
            }
        }
        // With no inodes, a rotation between the listing and an open shows only in the next listing.
        let has_moved = !cx.streams.contains_key(&id) || matches!(decision.reason, Reason::Continues(_));
        if cx.is_remote() && has_moved && file.begin != Begin::Skip {
            self.revisits.push(file.path.clone());
        }
        if cx.streams.contains_key(&id) {
            self.update_stream(cx, id, decided);
        } else if matches!(decision.reason, Reason::Undecodable) {
            self.add_undecodable(cx, id, input, decided);
        } else {
            self.add_stream(cx, id, input, decided);
        }
    }

    fn add_stream(&mut self, cx: &mut Context, id: StreamId, input: usize, decided: Decided<'_>) {
        let Decided { found, file, decision: Decision { verdict, reason, offset, .. }, .. } = decided;
        let Some(record) = cx.catalog.get(id) else { return };
        let (start, is_archive) = (record.start(), record.is_archive());
        let is_skipped = file.begin == Begin::Skip || record.is_stat_only();
        let status = if is_skipped { Status::Skipped } else { Status::InProgress };
        let row = Row {
            offset: *offset,
            size: file.stat.size.max(*offset),
            ..cx.new_row(input, &file.path, status)
        };
        let is_whole = *offset == start && !is_skipped;
        let decode =
            if *offset == start { EncodedState::default() } else { primed_state(cx, file, start, input) };
        let known_bytes = if is_archive { *offset } else { file.stat.size };
        let history = match &self.scope.cleared {
            Some(_) if is_whole => History::after_clear(cx.now.wall),
            None if is_whole => cx.history_of_overwritten(file, decided.decision).unwrap_or_default(),
            _ => History::default(),
        };
        let saved = Saved { decode, known_bytes, history, ..Saved::default() };
        cx.streams.insert(id, Box::new(Stream::new(row, saved)));
        self.follow(cx, id, found.pattern(), &found.covers);
        cx.mark_changed(id, if is_whole { SaveDue::Soon } else { SaveDue::Now });

        let skipped = match verdict {
            _ if matches!(reason, Reason::NotText) => Some(why_not_text(cx, file)),
            _ if is_skipped => Some(decided.skip_reason.to_owned()),
            FileVerdict::Copy => Some(format!("its first {offset} bytes are not read: {reason}")),
            _ => None,
        };
        if let Some(message) = skipped {
            cx.notify(NoticeKind::Skipped, &file.path, message);
        } else if *verdict == FileVerdict::Changed {
            #[cfg(feature = "tracing")]
            tracing::debug!(file = ?file.path, "read from its start: {reason}");
        }
        let log = cx.catalog.logs().numbered_from(&file.path, file.stat.born_ns);
        if let Some(log) = log.filter(|_| is_whole && is_by_template(&found.covers)) {
            let message = format!(
                "it is taken for a rotation of {} by its name alone; exclude it if it is another program's",
                log.display()
            );
            cx.notify(NoticeKind::Note, &file.path, message);
        }
        if is_skipped {
            cx.pool.close(&file.stat);
        }
        self.updates.push((id, Update::Scanned));
    }

    /// Counts a rotation in an unsupported format as lost.
    fn add_undecodable(&mut self, cx: &mut Context, id: StreamId, input: usize, decided: Decided<'_>) {
        let Decided { found, file, .. } = decided;
        let (size, why) = (file.stat.size, why_not_text(cx, file));
        let message =
            format!("at least {size} bytes of a rotation are not read, unless you decompress it: {why}");
        let row =
            Row { size, error: Some(message.clone()), ..cx.new_row(input, &file.path, Status::Complete) };
        cx.streams.insert(id, Box::new(Stream::new(row, Saved { lost_bytes: size, ..Saved::default() })));
        self.follow(cx, id, found.pattern(), &found.covers);
        cx.mark_changed(id, SaveDue::Now);
        cx.notify(NoticeKind::Lost, &file.path, message);
        cx.pool.close(&file.stat);
    }

    fn update_stream(&mut self, cx: &mut Context, id: StreamId, decided: Decided<'_>) {
        let Decided { found, file, decision, .. } = decided;
        let id = if should_reopen(cx, id, decided) { reopen(cx, id) } else { id };
        let id = cx.restart_if_cleared(id);
        self.follow(cx, id, found.pattern(), &found.covers);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let name = file.path.to_string_lossy();
        let is_renamed = *stream.row.file != *name;
        let is_continued = matches!(decision.reason, Reason::Continues(_));
        // A mirror has replaced the file, or has written it again in place.
        let is_replaced = is_continued && !is_renamed;
        if is_renamed {
            let (was, is) = (Name::of(Path::new(&*stream.row.file)), Name::of(&file.path));
            stream.saved.was_renamed |= is.is_rotation_of(&was) || is.is_numbered_form_of(&was);
            (stream.row.file, stream.metadata) = (name.into(), None);
        }
        (stream.needs_recheck, stream.scan.went_while_stopped) = (false, false);
        if stream.is_in_progress() {
            let (known_bytes, size) = (&mut stream.saved.known_bytes, file.stat.size);
            if !record.is_archive() && stream.read.preallocated_size() != Some(size) {
                if is_replaced && *known_bytes > size {
                    let cut_bytes = std::mem::replace(known_bytes, size) - size;
                    cx.changes.lost_bytes += cut_bytes.cast_signed();
                    let message = format!("{cut_bytes} bytes were cut off before they were read");
                    cx.changes.notices.push(Notice::new(NoticeKind::Lost, file.path.display(), message));
                }
                *known_bytes = size.max(*known_bytes);
            }
            let packed_bytes = if record.is_archive() { size } else { 0 };
            stream.row.size = stream.saved.known_bytes.max(packed_bytes).max(stream.row.offset);
            stream.stop_offset = size;
        }
        if !matches!(decision.reason, Reason::SameStat) {
            cx.mark_changed(id, if is_renamed || is_continued { SaveDue::Now } else { SaveDue::Soon });
        }
        self.updates.push((id, Update::Scanned));
    }

    /// Follows a stream whose file is exactly as recorded.
    pub(super) fn follow_unchanged(&mut self, cx: &mut Context, id: StreamId, found: &Found) {
        let needs_update = |stream: &Stream| {
            stream.input != Some(self.scope.patterns[found.pattern()].input)
                || stream.scan.is_by_template != is_by_template(&found.covers)
                || (found.covers.len() > 1 && cx.inputs.len() > 1)
                || (stream.is_in_progress() && stream.is_uncovered && !stream.read.is_scheduled())
        };
        if cx.streams.get(&id).is_some_and(|stream| needs_update(stream)) {
            let id = cx.restart_if_cleared(id);
            self.follow(cx, id, found.pattern(), &found.covers);
            self.updates.push((id, Update::Scanned));
        }
    }

    /// Assigns `id` to `pattern` and its input. The redactions of every input that `covers` it apply.
    pub(super) fn follow(&mut self, cx: &mut Context, id: StreamId, pattern: usize, covers: &Covers) {
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let Pattern { id: pattern, input, is_new, .. } = self.scope.patterns[pattern];
        let is_changed = std::mem::replace(&mut stream.saved.pattern, pattern) != pattern;
        // Only a walk adds templates to `covers`, and it does not come by a file that is gone.
        let was_by_template = covers.is_empty() && cx.catalog.logs().rotated_from(record.path()).is_some();
        stream.scan.is_by_template = was_by_template || is_by_template(covers);
        stream.scan.last_scan = self.schedule.scans;
        stream.note_stat(record.stat(), cx.now);
        if stream.input.is_none() {
            // Idle time is monotonic, but for a file that is seen for the first time there is only the wall clock.
            let ago = cx.now.wall.since(Timestamp::from_nanos(record.stat().modified_ns));
            let ago = if cx.remote.is_some() { ago.saturating_sub(CLOCK_SKEW) } else { ago };
            stream.note_change(cx.now, if is_new { ago } else { Duration::ZERO });
            stream.stop_offset = record.stat().size;
        }
        let (former, path) = (stream.input, record.path().clone());
        let current = if former == Some(input) { stream.decoder as usize } else { 0 };
        let covering = covers.iter().map(|(_, pattern)| self.scope.patterns[*pattern].input).chain(former);
        // Applying their drop rules would lose events that the first source asks for.
        let shadowed: Vec<_> =
            covering.clone().filter(|other| note_unused_drop(&mut cx.inputs, input, *other)).collect();
        match choose_decoder(&mut cx.inputs, input, current, covering) {
            Ok(decoder) => stream.decoder = decoder as u32,
            Err(error) => {
                cx.notify(NoticeKind::Failed, &path, format!("the sources that cover it conflict: {error}"));
                return cx.assign(id, None);
            }
        }
        for other in shadowed {
            let (first, other) = (&cx.inputs[input].name, &cx.inputs[other].name);
            let message = format!(
                "the source {first} reads it, so the drop rules of the source {other} are not applied; to \
                 apply them, exclude it from {first}"
            );
            cx.notify(NoticeKind::Note, &path, message);
        }
        cx.assign(id, Some(input));
        cx.mark_changed(id, if is_changed { SaveDue::Soon } else { SaveDue::No });
    }
}
