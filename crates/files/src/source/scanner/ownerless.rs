//! The files that the patterns cover and that own no stream.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Checkpoint, NoticeKind, StreamId};
use fishweir_offsets::{Holder, Row, Status};
use fishweir_seekstate::{File, Name, Reason, Shapes, Stat};

use super::Scanner;
use super::sift::family_of;
use crate::inflate::{Packing, is_archive_fault};
use crate::source::context::Context;
use crate::source::pool::is_missing;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Why {
    Empty,
    NotText,
    /// It depends on another file.
    Waiting,
    /// It may be a copy that is still being written.
    Unfinished,
    Unreadable,
    /// An archive that is damaged or ends early. Only a change to it can help.
    Stuck,
}

struct Entry {
    stat: Stat,
    why: Why,
    /// When it is offered again if it has not changed, and how long after the last time that is.
    retry: Option<(Duration, Duration)>,
    /// The row that shows its error in `fishweir offsets`.
    row: Option<StreamId>,
}

#[derive(Default)]
pub(in crate::source) struct Ownerless {
    files: BTreeMap<OsString, Entry>,
    /// Those that are neither empty nor binary. They are few, however many files there are.
    undecided: BTreeSet<OsString>,
    next_retry: Option<Duration>,
}

impl Ownerless {
    /// Takes up the row of a file that was unreadable in an earlier run.
    pub(in crate::source) fn restore(&mut self, path: &Path, row: StreamId) {
        self.files.insert(
            path.into(),
            Entry { stat: Stat::default(), why: Why::Empty, retry: None, row: Some(row) },
        );
    }

    fn undecided(&self) -> impl Iterator<Item = (&OsString, &Entry)> {
        self.undecided.iter().filter_map(|path| self.files.get_key_value(path))
    }

    /// Adds to `paths` the undecided files of their families.
    pub(super) fn widen(&self, paths: &mut Vec<Arc<Path>>) {
        if !self.undecided.is_empty() {
            let families: HashSet<_> = paths.iter().map(|path| family_of(path)).collect();
            let undecided = self.undecided.iter().map(Path::new);
            paths.extend(undecided.filter(|path| families.contains(&family_of(path))).map(Arc::from));
        }
    }

    pub(in crate::source) fn has(&self, path: &Path) -> bool {
        self.files.contains_key(path.as_os_str())
    }

    pub(in crate::source) fn row_of(&self, path: &Path) -> Option<StreamId> {
        self.files.get(path.as_os_str())?.row
    }

    pub(super) fn may_become_a_log(&self, path: &Path) -> bool {
        // Files such as wtmp and journals are written all the time. Polling notices if one turns into text.
        self.files.get(path.as_os_str()).is_some_and(|entry| entry.why != Why::NotText)
    }

    /// Whether `file` would be decided as it was last time. `has_news` says that its family has changed.
    pub(super) fn is_settled(&self, file: &File, has_news: bool, now: Duration) -> bool {
        self.files.get(file.path.as_os_str()).is_some_and(|entry| {
            let is_due = entry.retry.is_some_and(|(at, _)| has_news || at <= now);
            // The catalog has to know that a new rotation's log was empty.
            let is_needed = has_news && file.stat.size == 0 && !file.stat.has_exact_birth();
            entry.stat == file.stat && !is_due && !is_needed
        })
    }

    pub(super) fn is_as_before(&self, path: &Path, stat: &Stat) -> bool {
        self.files.get(path.as_os_str()).is_some_and(|entry| entry.stat == *stat)
    }

    pub(super) fn next_retry(&self) -> Option<Duration> {
        self.next_retry
    }

    /// The files whose retry is due by `now`.
    pub(super) fn due(&mut self, now: Duration) -> Vec<Arc<Path>> {
        if self.next_retry.is_none_or(|at| at > now) {
            return Vec::new();
        }
        let retries = || self.undecided().filter_map(|(path, entry)| Some((path, entry.retry?.0)));
        let due = retries().filter(|(_, at)| *at <= now).map(|(path, _)| Path::new(path).into()).collect();
        self.next_retry = retries().map(|(_, at)| at).filter(|at| *at > now).min();
        due
    }

    /// The files that wait for another to be read or let go.
    pub(super) fn waiting(&self) -> impl Iterator<Item = Arc<Path>> {
        self.undecided()
            .filter(|(_, entry)| entry.why == Why::Waiting)
            .map(|(path, _)| Path::new(path).into())
    }

    pub(in crate::source) fn has_unfinished(&self) -> bool {
        self.undecided().any(|(_, entry)| entry.why == Why::Unfinished)
    }

    /// Whether a file that cannot be read or decided yet may still hold what `path` had.
    pub(in crate::source) fn may_continue(&self, path: &Path, shapes: &Shapes) -> bool {
        let is_shaped =
            |other: &Path| shapes.rotated_from(other).is_some_and(|log| log == shapes.log_of(path));
        let is_near = |other: &Path| other.parent() == path.parent() || is_shaped(other);
        let mut near = self.undecided().filter(|(other, _)| is_near(Path::new(other)));
        near.any(|(other, entry)| match entry.why {
            Why::Unreadable | Why::Stuck => {
                is_shaped(other.as_ref()) || Name::of(other.as_ref()).is_rotation_of(&Name::of(path))
            }
            why => why == Why::Unfinished,
        })
    }

    pub(in crate::source) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(Path::new)
    }
}

impl Scanner {
    /// Notes that `file` got no stream, and tells the operator if that is news.
    pub(super) fn set_aside(&mut self, cx: &mut Context, file: &File, input: usize, reason: &Reason) {
        let why = match reason {
            Reason::Unreadable(_) if cx.is_cut_off() => return,
            Reason::Empty => Why::Empty,
            Reason::NotText => Why::NotText,
            Reason::Unreadable(error) if is_missing(error) => {
                self.revisit(file.path.clone());
                Why::Waiting
            }
            Reason::Unreadable(error) if is_archive_fault(error) => Why::Stuck,
            Reason::Unreadable(_) => Why::Unreadable,
            Reason::Unfinished(_) => Why::Unfinished,
            _ => Why::Waiting,
        };
        let known = self.ownerless.files.get(file.path.as_os_str());
        let (was, mut row) = (known.map(|entry| entry.why), known.and_then(|entry| entry.row));
        let delay = known
            .and_then(|entry| entry.retry)
            .map_or(FIRST_RETRY, |(_, last)| (last * 2).min(LONGEST_RETRY));
        let wait = match reason {
            Reason::Unfinished(left) => Some(delay.min(*left)),
            _ => matches!(why, Why::Waiting | Why::Unreadable).then_some(delay),
        };
        let retry = wait.map(|wait| (cx.now.monotonic + wait, delay));
        if was != Some(why) {
            cx.checkpointer
                .changes
                .forgotten
                .extend(row.take_if(|_| !matches!(why, Why::Unreadable | Why::Stuck)));
            match (why, reason) {
                (Why::NotText, _) => self.report_not_text(cx, file),
                (Why::Unreadable | Why::Stuck, Reason::Unreadable(error)) => {
                    row = Some(self.show_error(cx, file, input, error))
                }
                (_, Reason::CopyInTheMaking(_)) if self.schedule.is_first => {
                    cx.notify(NoticeKind::Skipped, &file.path, reason);
                }
                _ => {}
            }
        }
        let next_retry = &mut self.ownerless.next_retry;
        *next_retry = next_retry.iter().copied().chain(retry.map(|(at, _)| at)).min();
        if matches!(why, Why::Empty | Why::NotText) {
            self.ownerless.undecided.remove(file.path.as_os_str());
        } else {
            self.ownerless.undecided.insert(file.path.as_os_str().into());
        }
        self.ownerless.files.insert(file.path.as_os_str().into(), Entry { stat: file.stat, why, retry, row });
    }

    /// Notes that the file at `path` has got a stream, or has gone.
    pub(super) fn release(&mut self, cx: &mut Context, path: &Path) {
        self.ownerless.undecided.remove(path.as_os_str());
        cx.checkpointer
            .changes
            .forgotten
            .extend(self.ownerless.files.remove(path.as_os_str()).and_then(|entry| entry.row));
    }

    fn report_not_text(&mut self, cx: &mut Context, file: &File) {
        let message = self.why_not_text(cx, file);
        cx.notify(NoticeKind::Skipped, &file.path, message);
    }

    pub(super) fn why_not_text(&mut self, cx: &mut Context, file: &File) -> String {
        match cx.pool.get(&file.stat).map(|content| content.packing()) {
            Some(Ok(Packing::Other(format))) => {
                format!("it is compressed with {format}; only gzip, zstd, xz and bzip2 are read")
            }
            _ => Reason::NotText.to_string(),
        }
    }

    fn show_error(&mut self, cx: &mut Context, file: &File, input: usize, error: &io::Error) -> StreamId {
        cx.report_error(&file.path, error);
        let row = cx.checkpointer.new_row(cx.metadata(input, &file.path), Status::InProgress, cx.now);
        let stream = StreamId::from_name(cx.checkpointer.node()).derive(row.file.as_bytes());
        let holder = if is_archive_fault(error) { Holder::Archive } else { Holder::Plain };
        let row = Row { holder, size: file.stat.size, error: Some(error.to_string()), ..row };
        cx.checkpointer.changes.checkpoints.push(Checkpoint { stream, range: 0..0, row, state: Vec::new() });
        stream
    }
}
