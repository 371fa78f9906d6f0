//! What happens to a stream that has nothing more to read: it waits, finishes, fails or is lost.

use std::io;
use std::path::Path;
use std::time::Duration;

use fishweir_event::source::Mode;
use fishweir_event::{End, Held, Notice, NoticeKind, StreamId};
use fishweir_offsets::Step;
use fishweir_seekstate::{Located, Stat, is_archive_fault};

use super::{Reader, leave_idle};
use crate::source::checkpointer::SaveDue;
use crate::source::context::Context;
use crate::source::pool::{Priority, WRITERS_VALID, is_missing};
use crate::source::scanner::{Missing, Scanner};

/// How long a file that has no writer must be idle before a last line with no newline is delivered.
const LAST_LINE: Duration = Duration::from_secs(3);
/// The same for a live log whose writers cannot be seen.
const LAST_LINE_UNSEEN: Duration = Duration::from_hours(1);
/// Nothing reports that a writer has closed a file, so that is polled, less often as time passes.
const LONGEST_WRITER_POLL: Duration = Duration::from_secs(30);
/// How long a rotated file must be idle to count as finished.
const QUIET: Duration = Duration::from_secs(5);
/// The same for one that has moved to where no pattern covers it, and would not be found again if it grew.
const QUIET_DISPLACED: Duration = Duration::from_secs(30);
/// How often a file is looked at when its changes raise no notification: at first, and once it is idle.
const POLL: Duration = Duration::from_millis(250);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// How long a stream with no file waits for one to continue it.
const GRACE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);

/// How long the file of `id` must be idle before its unterminated last line is delivered, if ever.
fn last_line_wait(cx: &mut Context, scanner: &Scanner, id: StreamId, stat: &Stat) -> Option<Duration> {
    let (is_archive, stream) = (cx.catalog.get(id)?.is_archive(), cx.streams.get(&id)?);
    // A writer that has mapped its file needs no descriptor.
    let may_be_mapped = stream.read.nul_tail.is_some();
    if cx.mode == Mode::Follow && !is_archive && stream.idle(cx.now) < LAST_LINE {
        return Some(LAST_LINE);
    }
    Some(match cx.mode {
        _ if cx.pool.has_writer(stat, cx.now.monotonic) => return None,
        _ if is_archive => Duration::ZERO,
        Mode::ToEnd if scanner.is_rotated(cx, id) => LAST_LINE,
        Mode::Follow if scanner.is_rotated(cx, id) => QUIET,
        _ if !may_be_mapped && cx.pool.get(stat)?.shows_writers() => LAST_LINE,
        _ if cx.has_container_stopped(id) == Some(true) => LAST_LINE,
        _ => LAST_LINE_UNSEEN,
    })
}

/// How long the file of `id` must be idle before its last multi-line event is delivered, if it has such events.
fn event_wait(cx: &Context, id: StreamId) -> Option<Duration> {
    let timeout = cx.inputs[cx.streams.get(&id)?.input?].decoder().idle_timeout()?;
    Some(match cx.mode {
        _ if cx.catalog.get(id)?.is_archive() => Duration::ZERO,
        Mode::ToEnd => timeout.min(LAST_LINE),
        Mode::Follow => timeout,
    })
}

/// Whether what is `held` at the end of the file has waited long enough to be delivered.
pub(super) fn ending(cx: &mut Context, scanner: &Scanner, id: StreamId, held: Held, stat: &Stat) -> End {
    // With few descriptors, reading the first half of a cut line can have closed the file.
    if let Some(record) = cx.catalog.get(id).filter(|_| !cx.pool.is_open(stat))
        && cx.pool.open(record.path(), stat).is_err()
    {
        return End::More;
    }
    let idle = cx.streams.get(&id).map_or(Duration::ZERO, |stream| stream.idle(cx.now));
    let is_over = |wait: Option<Duration>| wait.is_some_and(|wait| idle >= wait);
    let end = match held {
        Held::Line if is_over(last_line_wait(cx, scanner, id, stat)) => End::Finished,
        _ if is_over(event_wait(cx, id)) => End::Idle,
        _ => return End::More,
    };
    // A writer may have finished the line and closed the file since it was read.
    let now = cx.pool.get(stat).and_then(|opened| opened.stat().ok());
    if now.is_some_and(|now| now.stat.size == stat.size) { end } else { End::More }
}

/// Shows that the last line of `id` waits: for `wait`, or for as long as its writer has the file open.
fn await_newline(cx: &mut Context, id: StreamId, wait: Option<Duration>) {
    let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
    let (path, is_changed) = (record.path().clone(), !std::mem::replace(&mut stream.awaits_newline, true));
    cx.mark_changed(id, if is_changed { SaveDue::Soon } else { SaveDue::No });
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

/// When to read `id` again to deliver the line or event that is `held` at its end, if a timer is needed for that.
fn delay_for_held(
    cx: &mut Context,
    scanner: &Scanner,
    id: StreamId,
    held: Held,
    stat: &Stat,
) -> Option<Duration> {
    let (stream, record) = cx.get(id)?;
    let (idle, is_archive, is_following) =
        (stream.idle(cx.now), record.is_archive(), cx.mode == Mode::Follow);
    // A name with a date becomes a rotation's once a live log appears beside it.
    let may_rotate = record.name().may_be_rotated();
    let event_wait = event_wait(cx, id).filter(|wait| held == Held::Event || *wait > idle);
    let mut line_wait = if held == Held::Line { last_line_wait(cx, scanner, id, stat) } else { None };
    if held == Held::Line && line_wait.is_none_or(|wait| wait > QUIET) {
        await_newline(cx, id, line_wait);
        let poll = (idle / 4).clamp(WRITERS_VALID, LONGEST_WRITER_POLL);
        line_wait = is_following.then(|| match line_wait {
            Some(wait) if !may_rotate && cx.has_container_stopped(id).is_none() => wait,
            wait => wait.unwrap_or(Duration::MAX).min(idle + poll),
        });
    }
    // A rotation's writer may close it at any time.
    let writer_poll = (is_following && (is_archive || scanner.is_rotated(cx, id))).then_some(QUIET);
    event_wait.into_iter().chain(line_wait).map(|wait| wait.saturating_sub(idle)).chain(writer_poll).min()
}

impl Reader {
    /// Finishes `id`, which has been read to its end, or decides when it is next read.
    pub(super) fn at_end_of_file(
        &mut self,
        cx: &mut Context,
        scanner: &Scanner,
        id: StreamId,
        held: Held,
        Located { stat, is_deleted }: Located,
    ) {
        self.dequeue(cx, id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        // The labels are cheap to make again, so they are kept only for the files that stay open.
        stream.metadata.take_if(|_| cx.mode == Mode::ToEnd || !cx.pool.has_room());
        let (idle, is_displaced, is_archive) =
            (stream.idle(cx.now), record.is_displaced(), record.is_archive());
        let is_following = cx.mode == Mode::Follow;
        let interval = cx.remote.as_ref().map_or(idle.clamp(POLL, IDLE_POLL), |remote| remote.poll_interval);
        let poll = (is_following && (is_displaced || stream.read.nul_tail.is_some())).then_some(interval);
        let cannot_be_found_again = is_displaced || stream.is_uncovered;
        let delay = match held {
            Held::Line | Held::Event => delay_for_held(cx, scanner, id, held, &stat),
            Held::Nothing | Held::Nuls if is_archive => return self.finish(cx, id),
            Held::Nothing | Held::Nuls if scanner.is_rotated(cx, id) => {
                let quiet = match (is_displaced, is_deleted) {
                    (true, false) => QUIET_DISPLACED,
                    // Nothing can open a deleted file, so one check for writers is enough.
                    (true, true) if cx.pool.get(&stat).is_some_and(|it| it.shows_writers()) => WRITERS_VALID,
                    _ => QUIET,
                };
                let is_quiet = idle >= quiet || (is_deleted && !is_following);
                let tail = cx.streams.get_mut(&id).and_then(|stream| stream.read.nul_tail.as_mut());
                if let Some(due) = tail.and_then(|tail| tail.next_search.as_mut()).filter(|_| is_quiet) {
                    // Before it is finished, its trailing NULs are searched for data once more.
                    *due = Duration::ZERO;
                    Some(Duration::ZERO)
                } else if is_quiet && !(cannot_be_found_again && cx.pool.has_writer(&stat, cx.now.monotonic))
                {
                    return self.finish(cx, id);
                } else {
                    is_following.then(|| if is_quiet { QUIET } else { quiet - idle })
                }
            }
            Held::Limit | Held::Nothing | Held::Nuls => None,
        };
        match delay.into_iter().chain(poll).min() {
            Some(delay) => {
                cx.pool.set_priority(&stat, if is_displaced { Priority::Displaced } else { Priority::Idle });
                self.wake_after(cx, id, delay);
            }
            None => leave_idle(cx, &stat),
        }
    }

    /// Ends `id` for good, and reports whatever it had that was never read.
    fn finish(&mut self, cx: &mut Context, id: StreamId) {
        self.dequeue(cx, id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let (path, lost_bytes) = (record.path().clone(), stream.row.unread_bytes());
        let is_displaced = record.is_displaced();
        self.release_descriptor(id, record.stat());
        if !is_displaced || cx.catalog.in_file(record.stat()).is_none() {
            cx.pool.close(record.stat());
        }
        (stream.saved.lost_bytes, stream.saved.ended_without_file) = (lost_bytes, is_displaced);
        let at_least = if stream.row.size > stream.saved.known_bytes { "at least " } else { "" };
        let message = format!(
            "{at_least}{lost_bytes} bytes from offset {} were deleted or overwritten before they were read",
            stream.row.offset
        );
        if lost_bytes > 0 {
            stream.step(Step::Fail(message.clone()), cx.now);
            cx.changes.notices.push(Notice::new(NoticeKind::Lost, path.display(), message));
        }
        stream.step(Step::Complete, cx.now);
        (stream.metadata, stream.read.check) = (None, None);
        cx.mark_changed(id, SaveDue::Now);
        if is_displaced {
            // A copy may have been waiting for it to go.
            self.progress.revisits.push(path);
        }
    }

    /// Handles an error in reading `id`.
    pub(super) fn fail(&mut self, cx: &mut Context, scanner: &Scanner, id: StreamId, error: &io::Error) {
        if cx.is_disconnected() {
            // It keeps its place in the queue, and the node's outage is what gets reported.
            if let Some(stream) = cx.streams.get_mut(&id) {
                stream.step(Step::Fail(error.to_string()), cx.now);
            }
            return cx.mark_changed(id, SaveDue::Now);
        }
        self.dequeue(cx, id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let (path, stat) = (record.path().clone(), *record.stat());
        if is_missing(error) {
            stream.needs_recheck = true;
            if record.is_displaced() {
                if self.release_descriptor(id, &stat) {
                    scanner.note_descriptor_lost(stream, &path, id);
                }
                return self.give_up_when_due(cx, scanner, id, &path);
            }
            cx.pool.close_if_stale(&stat);
            return self.progress.revisits.push(path);
        }
        let (message, is_bad_archive) = (error.to_string(), is_archive_fault(error));
        let is_changed = stream.row.error.as_ref() != Some(&message);
        if is_changed {
            stream.saved.damaged_at = is_bad_archive.then(|| Box::new(stat.size_and_time()));
            stream.step(Step::Fail(message), cx.now);
        }
        let is_reported = std::mem::replace(&mut stream.read.has_reported_error, true);
        if is_bad_archive && record.is_displaced() {
            return self.finish(cx, id);
        }
        cx.mark_changed(id, if is_changed { SaveDue::Now } else { SaveDue::No });
        if !is_reported || (is_changed && error.kind() != io::ErrorKind::UnexpectedEof) {
            cx.report_error(&path, error);
        }
        if cx.mode == Mode::Follow && !is_bad_archive {
            self.wake_after(cx, id, RETRY);
        }
        leave_idle(cx, &stat);
    }

    /// Ends a stream that has no file, once a later scan has found none for it either.
    fn give_up_when_due(&mut self, cx: &mut Context, scanner: &Scanner, id: StreamId, path: &Path) {
        match scanner.check_missing(cx, id, path) {
            Missing::AwaitsScan => {
                self.progress.revisits.push(path.into());
                self.wake_after(
                    cx,
                    id,
                    if cx.mode == Mode::Follow { GRACE } else { Duration::from_millis(1) },
                );
            }
            Missing::AwaitsDecision => self.wake_after(cx, id, GRACE),
            Missing::AwaitsNextRun => {}
            Missing::Gone => self.finish(cx, id),
        }
    }
}
