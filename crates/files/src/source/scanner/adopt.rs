//! Acts on what the catalog has decided.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use fishweir_event::source::Mode;
use fishweir_event::{DecodeState, Notice, NoticeKind, StreamId, Timestamp};
use fishweir_offsets::{Row, Status};
use fishweir_seekstate::{Begin, Contents, Decision, File, FileVerdict, Name, Reason, Record};

use super::sift::Origin;
use super::walk::Found;
use super::{News, Scanner};
use crate::inflate::is_archive_fault;
use crate::source::context::Context;
use crate::source::input::{choose_decoder, note_unused_drop};
use crate::source::pool::{Lookup, Need};
use crate::source::stream::{Packed, Saved, Stream, Unsaved};

/// Enough of a file's start to hold its byte-order mark and its column names.
const PRIMING_BYTES: usize = 8 << 10;
/// How far behind another machine's clock may be.
const CLOCK_SKEW: Duration = Duration::from_hours(1);

impl Scanner {
    pub(super) fn adopt(&mut self, cx: &mut Context, file: &File, origin: &Origin, decision: &Decision) {
        let Some(id) = decision.stream else {
            return self.set_aside(cx, file, origin.input, &decision.reason);
        };
        self.release(cx, &file.path);
        if cx.streams.contains_key(&id) {
            self.adopt_known(cx, id, file, origin, decision);
        } else {
            self.adopt_new(cx, id, file, origin, decision);
        }
    }

    fn adopt_new(
        &mut self,
        cx: &mut Context,
        id: StreamId,
        file: &File,
        origin: &Origin,
        decision: &Decision,
    ) {
        let Some(record) = cx.catalog.get(id) else { return };
        let (start, is_archive) = (record.start(), record.is_archive());
        let is_skipped = file.begin == Begin::Skip || record.is_sealed();
        if matches!(decision.reason, Reason::Undecodable) {
            return self.adopt_undecodable(cx, id, file, origin);
        }
        let status = if is_skipped { Status::Skipped } else { Status::InProgress };
        let row = cx.checkpointer.new_row(cx.metadata(origin.input, &file.path), status, cx.now);
        let row = Row { offset: decision.offset, size: file.stat.size.max(decision.offset), ..row };
        let is_from_start = decision.offset == start;
        let decode = if is_from_start {
            Packed::default()
        } else {
            Packed::new(&self.prime(cx, file, start, origin.input))
        };
        let known_bytes = if is_archive { decision.offset } else { file.stat.size };
        cx.streams.insert(id, Box::new(Stream::new(row, Saved { decode, known_bytes, ..Saved::default() })));
        self.follow(cx, id, origin);
        cx.touch(id, if is_from_start && !is_skipped { Unsaved::Soon } else { Unsaved::Now });

        match decision.verdict {
            _ if matches!(decision.reason, Reason::NotText) => {
                let message = self.why_not_text(cx, file);
                cx.notify(NoticeKind::Skipped, &file.path, message);
            }
            _ if is_skipped => cx.notify(NoticeKind::Skipped, &file.path, origin.skip_reason),
            FileVerdict::Copy => {
                let message =
                    format!("its first {} bytes are not read: {}", decision.offset, decision.reason);
                cx.notify(NoticeKind::Skipped, &file.path, message);
            }
            FileVerdict::Changed => {
                tracing::debug!(file = ?file.path, "read from its start: {}", decision.reason)
            }
            _ => {}
        }
        let log = cx.catalog.shapes().numbered_from(&file.path, file.stat.born_ns);
        if let Some(log) = log.filter(|_| origin.is_shaped() && is_from_start && !is_skipped) {
            let message = format!(
                "it is taken for a rotation of {} by its name alone; exclude it if it is another program's",
                log.display()
            );
            cx.notify(NoticeKind::Note, &file.path, message);
        }
        if is_skipped {
            cx.pool.close(&file.stat);
        }
        self.news.push((id, News::Scanned));
    }

    fn adopt_undecodable(&mut self, cx: &mut Context, id: StreamId, file: &File, origin: &Origin) {
        let (size, why) = (file.stat.size, self.why_not_text(cx, file));
        let message =
            format!("at least {size} bytes of a rotation are not read, unless you decompress it: {why}");
        let row = Row {
            size,
            error: Some(message.clone()),
            ..cx.checkpointer.new_row(cx.metadata(origin.input, &file.path), Status::Complete, cx.now)
        };
        cx.streams.insert(id, Box::new(Stream::new(row, Saved { lost_bytes: size, ..Saved::default() })));
        self.follow(cx, id, origin);
        cx.touch(id, Unsaved::Now);
        cx.notify(NoticeKind::Lost, &file.path, message);
        cx.pool.close(&file.stat);
    }

    fn prime(&mut self, cx: &mut Context, file: &File, start: u64, input: usize) -> DecodeState {
        let mut head = vec![0; PRIMING_BYTES];
        let read = Lookup { pool: &mut cx.pool, inputs: &cx.inputs, now: cx.now.monotonic }
            .read(file, start, &mut head)
            .unwrap_or(0);
        cx.inputs[input].decoders[0].0.prime(&head[..read])
    }

    fn adopt_known(
        &mut self,
        cx: &mut Context,
        mut id: StreamId,
        file: &File,
        origin: &Origin,
        decision: &Decision,
    ) {
        if self.has_come_back_to_life(cx, id, file, origin, decision) {
            id = self.renew(cx, id);
        }
        id = cx.restart_if_cleared(id);
        self.follow(cx, id, origin);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let name = file.path.to_string_lossy();
        let is_renamed = *stream.row.file != *name;
        let has_moved = is_renamed || matches!(decision.reason, Reason::Continues(_));
        if is_renamed {
            let was = Path::new(&*stream.row.file);
            stream.saved.was_renamed |= Name::of(&file.path).is_rotation_of(&Name::of(was))
                || Name::of(&file.path)
                    .unnumbered()
                    .is_some_and(|log| Some(OsStr::from_bytes(&log)) == was.file_name());
            (stream.row.file, stream.metadata) = (name.into(), None);
        }
        (stream.is_suspect, stream.went_while_stopped) = (false, false);
        let is_rewrite = has_moved && !is_renamed && decision.verdict == FileVerdict::Unchanged;
        if is_rewrite && !record.is_archive() && !std::mem::replace(&mut stream.has_told_rewrite, true) {
            let message = "it was written again with the bytes that it had, which are not read again";
            cx.checkpointer.changes.notices.push(Notice::new(NoticeKind::Note, file.path.display(), message));
        }
        let mut cut_bytes = 0;
        if stream.is_in_progress() {
            if !record.is_archive()
                && stream.nul_tail.as_ref().is_none_or(|it| it.stat.size != file.stat.size)
            {
                if has_moved && !is_renamed {
                    cut_bytes = stream.saved.known_bytes.saturating_sub(file.stat.size);
                    stream.saved.known_bytes -= cut_bytes;
                }
                stream.saved.known_bytes = stream.saved.known_bytes.max(file.stat.size);
            }
            let packed_bytes = if record.is_archive() { file.stat.size } else { 0 };
            stream.row.size = stream.saved.known_bytes.max(packed_bytes).max(stream.row.offset);
            stream.goal = file.stat.size;
        }
        if cut_bytes > 0 {
            cx.checkpointer.changes.lost_bytes += cut_bytes.cast_signed();
            cx.notify(
                NoticeKind::Lost,
                &file.path,
                format!("{cut_bytes} bytes were cut off before they were read"),
            );
        }
        if !matches!(decision.reason, Reason::SameStat) {
            cx.touch(id, if has_moved { Unsaved::Now } else { Unsaved::Soon });
        }
        self.news.push((id, News::Scanned));
    }

    /// Whether a stream that had ended has more after all, or is a live log that was only away.
    fn has_come_back_to_life(
        &mut self,
        cx: &mut Context,
        id: StreamId,
        file: &File,
        origin: &Origin,
        decision: &Decision,
    ) -> bool {
        let (Some(stream), Some(record)) = (cx.streams.get(&id), cx.catalog.get(id)) else {
            return false;
        };
        if !stream.row.status.is_terminal() || record.is_sealed() {
            return false;
        }
        let is_skipped = stream.row.status == Status::Skipped;
        let has_returned = matches!(decision.reason, Reason::Continues(_)) && !is_skipped;
        if (has_returned || (stream.is_shaped && !is_skipped))
            && !record.is_archive()
            && Name::of(&file.path).origins().next().is_none()
            && !origin.is_shaped()
        {
            return true;
        }
        // A skipped file's unfinished last line is not news.
        let from = if is_skipped { stream.saved.known_bytes } else { decision.offset };
        if record.is_archive() {
            cx.pool.start_unpacking(&file.stat);
        }
        let may_have_more = decision.verdict == FileVerdict::ReadOn
            || stream.saved.lost_bytes > 0
            || (has_returned && stream.saved.was_given_up);
        if !may_have_more {
            return false;
        }
        // The file is not looked at again until it changes, so one that cannot be read now needs a stream.
        match cx.pool.open(&file.path, &file.stat).and_then(|content| content.find_data(from)) {
            Ok(at) => at.is_some(),
            Err(error) => !is_archive_fault(&error),
        }
    }

    /// A terminal status is never left, so a new stream takes over where the old one ended.
    fn renew(&mut self, cx: &mut Context, id: StreamId) -> StreamId {
        let Some(renewed) = cx.catalog.renew(id) else { return id };
        if let Some(old) = cx.forget(id) {
            let row = Row {
                status: Status::InProgress,
                error: None,
                updated_ns: cx.now.wall.as_nanos(),
                ..old.row
            };
            cx.streams.insert(
                renewed,
                Box::new(Stream::new(row, Saved { lost_bytes: 0, was_given_up: false, ..old.saved })),
            );
            cx.touch(renewed, Unsaved::Now);
        }
        renewed
    }

    /// Follows a stream whose file is exactly as recorded.
    pub(super) fn follow_unchanged(&mut self, cx: &mut Context, id: StreamId, origin: &Origin) {
        let needs_a_look = |stream: &Stream| {
            let is_resting = stream.place.is_none() && stream.timer.is_none();
            stream.input != Some(origin.input)
                || stream.is_shaped != origin.is_shaped()
                || origin.covers.len() > 1 && cx.inputs.len() > 1
                || (stream.is_in_progress() && stream.is_left_behind && is_resting)
        };
        if cx.streams.get(&id).is_some_and(|stream| needs_a_look(stream)) {
            let id = cx.restart_if_cleared(id);
            self.follow(cx, id, origin);
            self.news.push((id, News::Scanned));
        }
    }

    /// Ties `id` to the input and pattern that found it.
    fn follow(&mut self, cx: &mut Context, id: StreamId, origin: &Origin) {
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let pattern = self.scope.patterns[origin.pattern].id;
        let is_news = std::mem::replace(&mut stream.saved.pattern, pattern) != pattern;
        (stream.scan, stream.is_shaped) = (self.schedule.scans, origin.is_shaped());
        stream.note_stat(record.stat(), cx.now);
        if stream.input.is_none() {
            // The wall clock is trusted for this once, when there is nothing else to go by.
            let ago = cx.now.wall.since(Timestamp::from_nanos(record.stat().modified_ns));
            let ago = if cx.remote.is_some() { ago.saturating_sub(CLOCK_SKEW) } else { ago };
            stream.note_change(cx.now, if self.schedule.is_first { ago } else { Duration::ZERO });
            stream.goal = record.stat().size;
        }
        let (former, path) = (stream.input, record.path().clone());
        let current = if former == Some(origin.input) { stream.decoder as usize } else { 0 };
        let covering =
            origin.covers.iter().map(|(_, pattern)| self.scope.patterns[*pattern].input).chain(former);
        // Applying their drop rules would lose events that the first source asks for.
        let shadowed: Vec<_> =
            covering.clone().filter(|other| note_unused_drop(&mut cx.inputs, origin.input, *other)).collect();
        match choose_decoder(&mut cx.inputs, origin.input, current, covering) {
            Ok(decoder) => stream.decoder = decoder as u32,
            Err(error) => {
                cx.notify(NoticeKind::Failed, &path, format!("the sources that cover it conflict: {error}"));
                return cx.assign(id, None);
            }
        }
        for other in shadowed {
            let (first, other) = (&cx.inputs[origin.input].name, &cx.inputs[other].name);
            let message = format!(
                "the source {first} reads it, so the drop rules of the source {other} are not applied; to \
                 apply them, exclude it from {first}"
            );
            cx.notify(NoticeKind::Note, &path, message);
        }
        cx.assign(id, Some(origin.input));
        cx.touch(id, if is_news { Unsaved::Soon } else { Unsaved::No });
    }

    /// Notes that `id` is no longer at its path, and that no file has taken it over.
    pub(super) fn note_displaced(&mut self, cx: &mut Context, id: StreamId) {
        let id = cx.restart_if_cleared(id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        stream.scan = self.schedule.scans;
        // A listing made in the middle of a rotation can miss a file, so it is looked for once more.
        if stream.is_in_progress() {
            self.revisits.push(record.path().clone());
            cx.pool.set_need(record.stat(), Need::Sole);
            if cx.mode == Mode::Follow && !self.schedule.is_first {
                // Its writer may not have let go yet.
                stream.note_change(cx.now, Duration::ZERO);
            }
            self.sought.insert((record.path().clone(), id));
            stream.went_while_stopped |= self.schedule.is_first;
        }
        cx.touch(id, Unsaved::Now);
        self.news.push((id, News::Scanned));
    }

    /// Takes up the displaced streams that are not finished, and that no input follows yet.
    pub(super) fn resume_displaced(&mut self, cx: &mut Context, found: &[Found]) {
        let is_unfinished = |id, record: &Record| {
            record.displaced_ns().is_some()
                && cx.streams.get(&id).is_some_and(|s| !s.row.status.is_terminal() && s.input.is_none())
        };
        let mut unfinished: Vec<_> =
            cx.catalog.iter().filter(|(id, record)| is_unfinished(*id, record)).collect();
        if unfinished.is_empty() {
            return;
        }
        unfinished.sort_unstable_by_key(|(id, _)| *id);
        let family = |path: &Path| (path.parent().map(Path::to_owned), Name::of(path).family().to_owned());
        let by_family: HashMap<_, _> =
            found.iter().map(|found| (family(&found.path), found.covers[0].1)).collect();
        let by_id: HashMap<_, _> =
            self.scope.patterns.iter().enumerate().map(|(index, pattern)| (pattern.id, index)).collect();
        let pattern_of = |(id, record): (StreamId, &Record)| {
            let own = cx.streams.get(&id).and_then(|stream| by_id.get(&stream.saved.pattern));
            Some((id, *own.or_else(|| by_family.get(&family(record.path())))?))
        };
        for (id, pattern) in unfinished.into_iter().filter_map(pattern_of).collect::<Vec<_>>() {
            let path = cx.catalog.get(id).map(Record::path);
            let covers =
                path.map(|path| self.tree.covers(path, &self.scope.patterns, &cx.inputs)).unwrap_or_default();
            let input = self.scope.patterns[pattern].input;
            self.follow(cx, id, &Origin { covers: covers.into(), pattern, input, skip_reason: "" });
            self.note_displaced(cx, id);
        }
    }

    /// Opens the live logs that changed last, so that they can be followed if they are moved away.
    pub(super) fn open_live_files(&mut self, cx: &mut Context, found: &[Found]) {
        if cx.mode == Mode::ToEnd || cx.is_remote() {
            return;
        }
        let is_live = |found: &&Found| {
            let stream = cx.catalog.at(&found.path).and_then(|(id, _)| cx.streams.get(&id));
            stream.is_some_and(|stream| stream.is_in_progress()) && !cx.pool.is_open(&found.stat)
        };
        let mut live: Vec<_> = found.iter().filter(is_live).collect();
        live.sort_by_key(|found| Reverse(found.stat.modified_ns));
        for found in live {
            if cx.pool.has_room() && cx.pool.open(&found.path, &found.stat).is_ok() {
                cx.pool.set_need(&found.stat, Need::Idle);
            }
        }
    }
}
