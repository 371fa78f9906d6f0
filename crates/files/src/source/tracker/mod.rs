//! Follows the files of one volume. In each turn the scanner finds what has changed, the reader reads it, and
//! the checkpointer says what to commit.

mod link;
mod probe;
mod rewind;
mod survey;

use std::time::Duration;

use fishweir_event::source::{Flow, Mode, Start, Turn};
use fishweir_event::{Fault, NoticeKind, Now};

use super::checkpointer::Checkpointer;
use super::context::Context;
use super::cursors::{self, Restored};
use super::input::Input;
use super::pattern::Pattern;
use super::pool::Pool;
use super::reader::Reader;
use super::scanner::{Ownerless, Scanner, Schedule, Scope};
use crate::volume::{Hints, Volume};
use link::Link;
pub use probe::Probe;
pub use survey::{FilePlan, PlannedAction};

/// How long an input waits when only another has anything to wait for.
const IDLE: Duration = Duration::from_secs(1);

pub(super) struct Tracker {
    cx: Context,
    scanner: Scanner,
    reader: Reader,
    link: Link,
}

impl Tracker {
    pub(super) fn new(
        volume: Box<dyn Volume>,
        inputs: Vec<Input>,
        patterns: Vec<Pattern>,
        start: Start,
        Restored { first_sync, shapes, epoch, mut cleared, outdated }: Restored,
    ) -> Self {
        let (mode, remote, mut ownerless) = (start.mode, volume.remote(), Ownerless::default());
        let mut checkpointer = Checkpointer::new(volume.node(), inputs.len(), epoch);
        let (streams, mut catalog) =
            checkpointer.restore(start.checkpoints, |path, row| ownerless.restore(path, row));
        *catalog.shapes_mut() = shapes;
        if remote.is_some() {
            catalog.set_node(volume.node());
        }
        let schedule = Schedule::new(mode, remote.as_ref().map(|remote| remote.poll_interval));
        let own_paths = if remote.is_some() { Vec::new() } else { start.own_paths };
        let (reader, pool) = (Reader::new(inputs.len()), Pool::new(volume));
        let mut cx =
            Context { mode, remote, now: Now::default(), inputs, catalog, streams, pool, checkpointer };

        for (file, bytes) in cleared.iter_mut().flat_map(|cleared| cleared.lost.drain(..)) {
            cx.checkpointer.changes.lost_bytes += bytes.cast_signed();
            let message =
                format!("{bytes} bytes were unread when the offsets were cleared, and their file was gone");
            cx.notify(NoticeKind::Lost, file.as_ref(), message);
        }
        let reported = cleared.as_ref().map(|cleared| cursors::cleared(Some(cleared)));
        cx.checkpointer.changes.cursors.extend(outdated.into_iter().chain(reported));

        let scope = Scope { patterns, first_sync, cleared, own_paths };
        let scanner = Scanner::new(scope, Hints::new(start.waker, start.gather_delay), schedule, ownerless);
        Self { cx, scanner, reader, link: Link::new(start.stop) }
    }

    pub(super) fn backlog_bytes(&self, input: usize) -> Option<u64> {
        self.cx.checkpointer.backlog_bytes(input)
    }

    pub(super) fn poll(&mut self, mut turn: Turn<'_>) -> Result<Flow, Fault> {
        self.cx.now = turn.now;
        self.cx.catalog.set_uptime(turn.now.monotonic);
        let input = turn.input;
        if input >= self.cx.inputs.len() {
            return Ok(Flow::Done);
        }
        let is_reached = !turn.stopping && self.reach();
        if is_reached {
            self.work(&mut turn);
        }
        let flow = if turn.stopping { Some(Flow::Done) } else { self.outage_flow(is_reached) };
        let flow = flow.unwrap_or_else(|| {
            let flow = self.flow(input);
            self.report_freshness(flow == Flow::Done);
            flow
        });
        let Context { streams, catalog, checkpointer, .. } = &mut self.cx;
        let by = if flow == Flow::Done { Duration::MAX } else { turn.now.monotonic };
        *turn.changes = checkpointer.take_changes(streams, catalog, input, by)?;
        Ok(if flow == Flow::Done && checkpointer.next_save().is_some() { Flow::More } else { flow })
    }

    fn work(&mut self, turn: &mut Turn<'_>) {
        self.scanner.take_hints(&mut self.cx);
        self.pass_on_news();
        if self.scanner.scan_if_due(&mut self.cx) {
            self.pass_on_news();
            self.reader.close_unused(&mut self.cx);
        }
        self.reader.read_turn(&mut self.cx, &self.scanner, turn);

        let progress = self.reader.take_progress();
        progress.revisits.into_iter().for_each(|path| self.scanner.revisit(path));
        self.scanner.schedule.has_read |= progress.has_read;
        self.link.note_turn(progress.has_read, std::mem::take(&mut self.scanner.schedule.has_synced));
        if progress.has_new_work {
            self.wake_other_inputs();
        }
    }

    fn pass_on_news(&mut self) {
        for (id, news) in self.scanner.take_news() {
            self.reader.take_up(&mut self.cx, &self.scanner, id, news);
        }
    }

    fn wake_other_inputs(&self) {
        if self.cx.inputs.len() > 1 {
            self.scanner.hints.wake();
        }
    }

    fn flow(&mut self, input: usize) -> Flow {
        if self.reader.has_work(input) {
            return Flow::More;
        }
        let is_drained = |input| !self.reader.has_work(input) && self.reader.next_timer(input).is_none();
        if self.cx.mode == Mode::ToEnd
            && (0..self.cx.inputs.len()).all(is_drained)
            && !self.scanner.has_last_scan(&mut self.cx)
        {
            // They have to be told that they are done too.
            self.wake_other_inputs();
            return Flow::Done;
        }
        let deadlines = [
            self.reader.next_timer(input),
            self.scanner.next_scan(&self.cx),
            self.cx.checkpointer.next_save(),
        ];
        let next = deadlines.into_iter().flatten().min();
        Flow::Idle(next.map_or(IDLE, |at| at.saturating_sub(self.cx.now.monotonic)))
    }
}
