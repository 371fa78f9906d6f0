//! What becomes of a stream that has nothing more to give: it waits, finishes, fails or is lost.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use fishweir_event::source::Mode;
use fishweir_event::{End, Held, NoticeKind, StreamId};
use fishweir_offsets::Step;
use fishweir_seekstate::{CheckMethod, Located, Name, Stat};

use super::Reader;
use crate::inflate::is_archive_fault;
use crate::source::context::Context;
use crate::source::pool::{Need, WRITERS_VALID, is_missing};
use crate::source::scanner::Scanner;
use crate::source::stream::Unsaved;

/// How long a file that has no writer must be idle before a last line with no newline is delivered.
const LAST_LINE: Duration = Duration::from_secs(3);
/// The same for a live log whose writers cannot be seen.
const LAST_LINE_UNSEEN: Duration = Duration::from_hours(1);
/// Nothing reports that a writer has let go, so that is looked at, less often as time passes.
const LONGEST_WRITER_POLL: Duration = Duration::from_secs(30);
/// How long a rotated file must be idle to count as finished.
const QUIET: Duration = Duration::from_secs(5);
/// The same for one that was moved out of sight, which could not be found again if it then grew.
const QUIET_OUT_OF_SIGHT: Duration = Duration::from_secs(30);
/// How often a file is looked at when its changes raise no notification: at first, and once it is idle.
const POLL: Duration = Duration::from_millis(250);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// How long a stream with no file waits for one to take it over.
const GRACE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);

impl Reader {
    /// Whether the stream's writer has moved on to another file, or soon will.
    pub(super) fn is_rotated(&self, cx: &Context, scanner: &Scanner, id: StreamId) -> bool {
        let (Some(stream), Some(record)) = (cx.streams.get(&id), cx.catalog.get(id)) else {
            return false;
        };
        let name = Name::of(record.path());
        let live = || record.path().with_file_name(OsStr::from_bytes(name.family()));
        let has_live_log = || cx.catalog.at(&live()).is_some() || scanner.ownerless.has(&live());
        stream.saved.was_renamed
            || stream.is_left_behind
            || record.displaced_ns().is_some()
            || stream.is_shaped
            || name.is_rotated(has_live_log)
    }

    /// How long the file of `id` must be idle before its unterminated last line is delivered, if ever.
    fn last_line_wait(
        &mut self,
        cx: &mut Context,
        scanner: &Scanner,
        id: StreamId,
        stat: &Stat,
    ) -> Option<Duration> {
        let (is_archive, stream) = (cx.catalog.get(id)?.is_archive(), cx.streams.get(&id)?);
        // A writer that has mapped its file needs no descriptor.
        let may_be_mapped = stream.nul_tail.is_some();
        if cx.mode == Mode::Follow && !is_archive && stream.idle(cx.now) < LAST_LINE {
            return Some(LAST_LINE);
        }
        Some(match cx.mode {
            _ if cx.pool.has_writer(stat, cx.now.monotonic) => return None,
            _ if is_archive => Duration::ZERO,
            Mode::ToEnd if self.is_rotated(cx, scanner, id) => LAST_LINE,
            Mode::Follow if self.is_rotated(cx, scanner, id) => QUIET,
            _ if !may_be_mapped && cx.pool.get(stat)?.shows_writers() => LAST_LINE,
            _ => LAST_LINE_UNSEEN,
        })
    }

    /// Shows that the last line of `id` waits: for `wait`, or for as long as its writer is there.
    fn await_newline(&mut self, cx: &mut Context, id: StreamId, wait: Option<Duration>) {
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let (path, is_news) = (record.path().clone(), !std::mem::replace(&mut stream.awaits_newline, true));
        cx.touch(id, if is_news { Unsaved::Soon } else { Unsaved::No });
        if cx.mode == Mode::ToEnd {
            let message = match wait {
                None => "its last line has no newline, and waits for the program that has the file open",
                Some(_) => {
                    "its last line has no newline, and its writer cannot be seen; the line waits for its rest, \
                     for a rotation, or for an idle hour"
                }
            };
            cx.notify(NoticeKind::Note, &path, message);
        }
    }

    fn event_wait(&self, cx: &Context, id: StreamId) -> Option<Duration> {
        let timeout = cx.inputs[cx.streams.get(&id)?.input?].decoder().idle_timeout()?;
        Some(match cx.mode {
            _ if cx.catalog.get(id)?.is_archive() => Duration::ZERO,
            Mode::ToEnd => timeout.min(LAST_LINE),
            Mode::Follow => timeout,
        })
    }

    /// Whether what is `held` at the end of the file has waited long enough to be delivered.
    pub(super) fn ending(
        &mut self,
        cx: &mut Context,
        scanner: &Scanner,
        id: StreamId,
        held: Held,
        stat: &Stat,
    ) -> End {
        let idle = cx.streams.get(&id).map_or(Duration::ZERO, |stream| stream.idle(cx.now));
        let is_over = |wait: Option<Duration>| wait.is_some_and(|wait| idle >= wait);
        let end = match held {
            Held::Line if is_over(self.last_line_wait(cx, scanner, id, stat)) => End::Finished,
            _ if is_over(self.event_wait(cx, id)) => End::Idle,
            _ => return End::More,
        };
        // A writer may have finished the line and left since it was read.
        let now = cx.pool.get(stat).and_then(|content| content.stat().ok());
        if now.is_some_and(|now| now.stat.size == stat.size) { end } else { End::More }
    }

    /// Decides when `id`, which has been read to its end, is next looked at.
    pub(super) fn rest(
        &mut self,
        cx: &mut Context,
        scanner: &Scanner,
        id: StreamId,
        held: Held,
        Located { stat, is_deleted }: Located,
    ) {
        self.dequeue(cx, id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        // It is quickly made again, so it is kept only for the files that stay open.
        stream.metadata.take_if(|_| cx.mode == Mode::ToEnd || !cx.pool.has_room());
        let (idle, is_displaced, is_archive) =
            (stream.idle(cx.now), record.displaced_ns().is_some(), record.is_archive());
        let is_following = cx.mode == Mode::Follow;
        let poll = cx.remote.as_ref().map_or(idle.clamp(POLL, IDLE_POLL), |remote| remote.poll_interval);
        let mut wake = (is_following && (is_displaced || stream.nul_tail.is_some())).then_some(poll);
        let mut wake_by = |delay: Duration| wake = Some(wake.map_or(delay, |other| other.min(delay)));
        match held {
            Held::Limit => {}
            Held::Line | Held::Event => {
                let event_wait = self.event_wait(cx, id).filter(|wait| held == Held::Event || *wait > idle);
                let mut line_wait =
                    if held == Held::Line { self.last_line_wait(cx, scanner, id, &stat) } else { None };
                if held == Held::Line && line_wait.is_none_or(|wait| wait > QUIET) {
                    self.await_newline(cx, id, line_wait);
                    let poll = (idle / 4).clamp(WRITERS_VALID, LONGEST_WRITER_POLL);
                    // A name with a date is a rotation's once a live log appears beside it.
                    let may_rotate =
                        cx.catalog.get(id).is_some_and(|it| Name::of(it.path()).is_rotated(|| true));
                    line_wait = is_following.then(|| match line_wait {
                        Some(wait) if !may_rotate => wait,
                        wait => wait.unwrap_or(Duration::MAX).min(idle + poll),
                    });
                }
                event_wait.into_iter().chain(line_wait).for_each(|wait| wake_by(wait.saturating_sub(idle)));
                if is_following && (is_archive || self.is_rotated(cx, scanner, id)) {
                    // Its writer may let go at any time.
                    wake_by(QUIET);
                }
            }
            Held::Nothing | Held::Nuls if is_archive => return self.finish(cx, id),
            Held::Nothing | Held::Nuls if self.is_rotated(cx, scanner, id) => {
                let quiet = match (is_displaced, is_deleted) {
                    (true, false) => QUIET_OUT_OF_SIGHT,
                    // Nothing can open it any more, so one look at its writers is enough.
                    (true, true) if cx.pool.get(&stat).is_some_and(|it| it.shows_writers()) => WRITERS_VALID,
                    _ => QUIET,
                };
                let is_beyond_recall = is_displaced || cx.streams.get(&id).is_some_and(|s| s.is_left_behind);
                let is_quiet = idle >= quiet || (is_deleted && !is_following);
                let tail = cx.streams.get_mut(&id).and_then(|stream| stream.nul_tail.as_mut());
                if let Some(due) = tail.and_then(|tail| tail.next_search.as_mut()).filter(|_| is_quiet) {
                    // Data further on is looked for once more.
                    *due = Duration::ZERO;
                    wake_by(Duration::ZERO);
                } else if is_quiet && !(is_beyond_recall && cx.pool.has_writer(&stat, cx.now.monotonic)) {
                    return self.finish(cx, id);
                } else if is_following {
                    wake_by(if is_quiet { QUIET } else { quiet - idle });
                }
            }
            Held::Nothing | Held::Nuls => {}
        }
        match wake {
            Some(delay) => {
                cx.pool.set_need(&stat, if is_displaced { Need::Sole } else { Need::Idle });
                self.wake_after(cx, id, delay);
            }
            None => self.let_rest(cx, &stat),
        }
    }

    /// Keeps a file with nothing to read open only while following.
    pub(super) fn let_rest(&mut self, cx: &mut Context, stat: &Stat) {
        match cx.mode {
            Mode::Follow => cx.pool.set_need(stat, Need::Idle),
            Mode::ToEnd => cx.pool.close(stat),
        }
    }

    /// Ends `id` for good, and reports whatever it had that was never read.
    fn finish(&mut self, cx: &mut Context, id: StreamId) {
        self.dequeue(cx, id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let (path, lost_bytes) = (record.path().clone(), stream.row.unread_bytes());
        let is_displaced = record.displaced_ns().is_some();
        self.let_go(id, record.stat());
        if !is_displaced || cx.catalog.in_file(record.stat()).is_none() {
            cx.pool.close(record.stat());
        }
        (stream.saved.lost_bytes, stream.saved.was_given_up) = (lost_bytes, is_displaced);
        let at_least = if stream.row.size > stream.saved.known_bytes { "at least " } else { "" };
        let message = format!(
            "{at_least}{lost_bytes} bytes from offset {} were deleted or overwritten before they were read",
            stream.row.offset
        );
        if lost_bytes > 0 {
            stream.step(Step::Fail(message.clone()), cx.now);
        }
        stream.step(Step::Complete, cx.now);
        (stream.metadata, stream.check) = (None, None);
        cx.touch(id, Unsaved::Now);
        if lost_bytes > 0 {
            cx.notify(NoticeKind::Lost, &path, message);
        }
        if is_displaced {
            // A copy may have been waiting for it to go.
            self.progress.revisits.push(path);
        }
    }

    /// Deals with a stream that could not be read.
    pub(super) fn fail(&mut self, cx: &mut Context, scanner: &Scanner, id: StreamId, error: &io::Error) {
        if cx.is_cut_off() {
            // It keeps its place in the queue, and the node's outage is what gets reported.
            if let Some(stream) = cx.streams.get_mut(&id) {
                stream.step(Step::Fail(error.to_string()), cx.now);
            }
            return cx.touch(id, Unsaved::Now);
        }
        self.dequeue(cx, id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let (path, stat) = (record.path().clone(), *record.stat());
        if is_missing(error) {
            stream.is_suspect = true;
            if record.displaced_ns().is_some() {
                if self.let_go(id, &stat) && scanner.is_sought(&path, id) {
                    // It had a descriptor until now, so it may not have been searched for yet.
                    stream.scan = scanner.schedule.scans;
                }
                return self.give_up_when_due(cx, scanner, id, &path);
            }
            cx.pool.close_if_stale(&stat);
            return self.progress.revisits.push(path);
        }
        let (message, is_stuck) = (error.to_string(), is_archive_fault(error));
        let is_news = stream.row.error.as_ref() != Some(&message);
        if is_news {
            stream.saved.stuck_at = is_stuck.then(|| Box::new((stat.size, stat.modified_ns)));
            stream.step(Step::Fail(message), cx.now);
        }
        let is_told = std::mem::replace(&mut stream.has_told_error, true);
        if is_stuck && record.displaced_ns().is_some() {
            return self.finish(cx, id);
        }
        cx.touch(id, if is_news { Unsaved::Now } else { Unsaved::No });
        if !is_told || (is_news && error.kind() != io::ErrorKind::UnexpectedEof) {
            cx.report_error(&path, error);
        }
        if cx.mode == Mode::Follow && !is_stuck {
            self.wake_after(cx, id, RETRY);
        }
        self.let_rest(cx, &stat);
    }

    /// Ends a stream that has no file, once a later scan has found none for it either.
    fn give_up_when_due(&mut self, cx: &mut Context, scanner: &Scanner, id: StreamId, path: &Path) {
        let Some(stream) = cx.streams.get_mut(&id) else { return };
        let is_following = cx.mode == Mode::Follow;
        let awaits_search = !scanner.schedule.may_search(cx.now.monotonic) && scanner.is_sought(path, id);
        if (stream.scan == scanner.schedule.scans || awaits_search) && !scanner.schedule.is_exhausted() {
            self.progress.revisits.push(path.into());
            self.wake_after(cx, id, if is_following { GRACE } else { Duration::from_millis(1) });
        } else if !scanner.ownerless.may_continue(path, cx.catalog.shapes()) {
            self.report_vanished(cx, id, path);
            self.finish(cx, id);
        } else if is_following || scanner.ownerless.has_unfinished() && !scanner.schedule.is_exhausted() {
            self.wake_after(cx, id, GRACE);
        }
    }

    /// Says that a live log has been rotated to somewhere that could not be found.
    fn report_vanished(&mut self, cx: &mut Context, id: StreamId, path: &Path) {
        let (Some(stream), Some(record)) = (cx.streams.get(&id), cx.catalog.get(id)) else { return };
        if stream.saved.was_renamed
            || stream.is_shaped
            || stream.row.unread_bytes() > 0
            || Name::of(path).is_rotated(|| true)
        {
            return;
        }
        let is_appended_to =
            stream.input.is_some_and(|it| cx.inputs[it].identity.check == CheckMethod::Endpoint);
        let what = match cx.pool.stat_file(path) {
            // While following, each line is read before a truncation can take it.
            _ if record.was_overwritten() && stream.went_while_stopped && is_appended_to => "truncated",
            Ok(Some(stat)) if !record.was_overwritten() && !stat.is_same_file(record.stat()) => "replaced",
            _ => return,
        };
        let message = format!(
            "it was {what}, and no rotation of it was found in its folder, below it or beside it; any lines that \
             it gained after offset {} are missed, unless you add a pattern for where they went",
            stream.row.offset
        );
        cx.notify(NoticeKind::Note, path, message);
    }
}
