//! Reads the journal in rounds. A round lists the files, and reads each that has grown: those in `/run`,
//! and then the others, oldest first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Changes, Fault, Notice, NoticeKind, StreamId};

use crate::events::{self, EventBuilder};
use crate::filter::Filter;
use crate::journalctl::{ENTRY_BYTES, Journalctl, Progress};
use crate::listing::{self, JournalFile, Lister, Listing};
use crate::positions::{Position, Positions};

/// The time between rounds while nothing is logged.
const IDLE_INTERVAL: Duration = Duration::from_millis(250);
/// Starting journalctl costs about 5 ms of a processor, so a round that reads is followed by a longer wait.
const INTERVAL_PER_FILE: Duration = Duration::from_millis(100);
const BUSY_INTERVAL: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];
/// journalctl takes several times this to fill its pipe.
const OUTPUT_WAIT: Duration = Duration::from_millis(2);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);
/// A failure is reported at this attempt. The first may have met a file that was being rotated, vacuumed or copied.
const REPORTED_ATTEMPT: u32 = 2;
/// A run to the end has further rounds only for files that it failed to read, or that moved.
const ROUNDS_TO_END: u32 = 5;
/// A listing names this many unreadable paths, and only counts the others.
const NAMED_ERRORS: usize = 3;

/// What does not change while the journal is read.
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) mode: Mode,
    pub(crate) start_at_end: bool,
    pub(crate) filter: Filter,
}

pub(crate) struct Reader {
    settings: Settings,
    lister: Lister,
    positions: Positions,
    builder: EventBuilder,
    /// The files that this round has yet to read, with the next at the end.
    pending: Vec<JournalFile>,
    current: Option<Reading>,
    rounds: u32,
    next_round: Duration,
    /// A file of this round is left for another attempt.
    is_incomplete: bool,
    /// By file id, how many attempts in a row have failed, and when the next is due.
    failures: HashMap<u128, (u32, Duration)>,
    /// The paths that the last listing could not read.
    unreadable: HashSet<PathBuf>,
}

/// One run of journalctl. It goes as far as the file went when it was listed.
struct Reading {
    file: JournalFile,
    stream: StreamId,
    journalctl: Journalctl,
    position: Position,
}

enum Step {
    Paused(Flow),
    /// journalctl has given all that it will.
    Ended(Result<(), String>),
}

impl Reader {
    pub(crate) fn new(
        settings: Settings,
        lister: Lister,
        positions: Positions,
        builder: EventBuilder,
    ) -> Self {
        let (pending, current, rounds, next_round, is_incomplete, failures, unreadable) = Default::default();
        Self {
            settings,
            lister,
            positions,
            builder,
            pending,
            current,
            rounds,
            next_round,
            is_incomplete,
            failures,
            unreadable,
        }
    }

    pub(crate) fn poll(&mut self, mut turn: Turn<'_>) -> Result<Flow, Fault> {
        if turn.stopping {
            self.current = None;
            return Ok(Flow::Done);
        }
        let flow = self.fill(&mut turn);
        self.builder.finish(turn.batch, turn.changes);
        self.positions.save(turn.changes).map_err(|error| error.into_fault())?;
        Ok(flow)
    }

    fn fill(&mut self, turn: &mut Turn<'_>) -> Flow {
        let now = turn.now.monotonic;
        if self.current.is_none() && self.pending.is_empty() {
            let wants_round = self.rounds == 0 || self.is_incomplete && self.rounds < ROUNDS_TO_END;
            match self.settings.mode {
                Mode::ToEnd if !wants_round => return Flow::Done,
                Mode::Follow if now < self.next_round => return Flow::Idle(self.next_round - now),
                _ => self.begin_round(turn),
            }
        }
        if self.settings.mode == Mode::Follow && self.current.is_none() && self.pending.is_empty() {
            return Flow::Idle(IDLE_INTERVAL);
        }
        if turn.allowance.is_none() {
            return Flow::More;
        }
        let Some(mut reading) = self.current.take().or_else(|| self.start_next(turn)) else {
            return Flow::More;
        };
        let step = self.read(&mut reading, turn).unwrap_or_else(|error| Step::Ended(Err(error.to_string())));
        if let Step::Ended(outcome) = &step {
            self.finish(&mut reading, outcome, turn);
        }
        self.positions.set(&reading.file.header, &reading.position);
        let Step::Paused(flow) = step else { return Flow::More };
        self.current = Some(reading);
        flow
    }

    fn begin_round(&mut self, turn: &mut Turn<'_>) {
        let (mut listing, now) = (Listing::default(), turn.now.monotonic);
        self.lister.list(&mut listing);
        // A file that is renamed during a listing can be missed by it.
        if self.positions.misses_a_file(&listing) || self.rounds == 0 {
            self.lister.list(&mut listing);
        }
        self.report_errors(&listing, turn.changes);
        self.positions.update(&listing, self.settings.start_at_end, turn.now.wall, turn.changes);
        self.failures.retain(|id, _| listing.files.contains_key(id));

        let is_due = |file: &JournalFile| match self.failures.get(&file.header.file_id) {
            Some((attempts, _)) if self.settings.mode == Mode::ToEnd => *attempts < REPORTED_ATTEMPT,
            failure => failure.is_none_or(|(_, due)| *due <= now),
        };
        self.pending = listing
            .files
            .into_values()
            .filter(|it| self.positions.is_behind(&it.header) && is_due(it))
            .collect();
        // An entry must be read before its copy, for that to be recognised.
        self.pending
            .sort_by_key(|it| Reverse((!it.is_runtime, it.header.first_time_us, it.header.first_seqnum)));
        let interval = match self.pending.len() as u32 {
            0 => IDLE_INTERVAL,
            files => (INTERVAL_PER_FILE * files).clamp(BUSY_INTERVAL[0], BUSY_INTERVAL[1]),
        };
        (self.rounds, self.next_round, self.is_incomplete) =
            (self.rounds.saturating_add(1), now + interval, self.positions.awaits_copies());
    }

    fn report_errors(&mut self, listing: &Listing, changes: &mut Changes) {
        let mut new = listing.errors.iter().filter(|(path, _)| !self.unreadable.contains(path));
        for (path, error) in new.by_ref().take(NAMED_ERRORS) {
            changes.notices.push(Notice::new(
                NoticeKind::Failed,
                path.display(),
                listing::explain(path, error),
            ));
        }
        if let more @ 1.. = new.count() {
            let message = format!("{more} more of its files cannot be read");
            changes.notices.push(Notice::new(NoticeKind::Failed, &self.settings.name, message));
        }
        if self.rounds == 0 && listing.files.is_empty() && listing.errors.is_empty() {
            let message = "its folder has no journal files, whose names end in .journal";
            changes.notices.push(Notice::new(NoticeKind::Note, &self.settings.name, message));
        }
        self.unreadable = listing.errors.iter().map(|(path, _)| path.clone()).collect();
    }

    fn start_next(&mut self, turn: &mut Turn<'_>) -> Option<Reading> {
        let listed = self.pending.pop()?;
        let started = listing::open(&listed.path).and_then(|opened| {
            let Some((file, header)) = opened.filter(|(_, it)| it.file_id == listed.header.file_id) else {
                return Ok(None);
            };
            let position = self.positions.get(&header);
            let journalctl = Journalctl::start(file, header.seqnum_id, position.seqnum)?;
            // Two sources may read one journal, and their events must not share ids.
            let stream = StreamId::from_name(&self.settings.name).derive(&header.file_id.to_be_bytes());
            Ok(Some(Reading { file: listed.clone(), stream, journalctl, position }))
        });
        match started {
            Ok(Some(reading)) => return Some(reading),
            // It has been rotated or vacuumed. The next listing says which, and what comes first.
            Ok(None) => {
                self.pending.clear();
                (self.next_round, self.is_incomplete) = (turn.now.monotonic + IDLE_INTERVAL, true);
            }
            Err(error) => self.fail(&listed, &listing::explain(&listed.path, &error), turn),
        }
        None
    }

    fn read(&mut self, reading: &mut Reading, turn: &mut Turn<'_>) -> io::Result<Step> {
        let Reading { file, stream, journalctl, position } = reading;
        let (allowance, mut is_drained) = (turn.allowance, false);
        while position.is_behind(&file.header) {
            if turn.batch.len() >= allowance.events || turn.changes.read_bytes >= allowance.bytes as u64 {
                return Ok(Step::Paused(Flow::More));
            }
            let Some(entry) = journalctl.export.next_entry().map_err(io::Error::other)? else {
                if is_drained {
                    return Ok(Step::Paused(Flow::Idle(OUTPUT_WAIT)));
                }
                match journalctl.take_output()? {
                    Progress::Ended(outcome) => return Ok(Step::Ended(outcome)),
                    progress => is_drained = matches!(progress, Progress::Drained),
                }
                continue;
            };
            let seqnum = entry.seqnum().ok_or_else(|| io::Error::other("an entry has no cursor"))?;
            if seqnum <= position.seqnum {
                continue;
            }
            let is_next = seqnum - position.seqnum == 1;
            let time = events::time_of(entry).unwrap_or(turn.now.wall);
            (position.seqnum, position.time, position.entries) = (seqnum, Some(time), position.entries + 1);
            if file.is_runtime {
                self.positions.runtime.add(file.header.file_id, entry, is_next);
            } else if self.positions.runtime.is_copy(&file.path, entry) {
                continue;
            }
            turn.changes.read_bytes += entry.size_bytes() as u64;
            if !(self.settings.filter.takes(entry)
                && self.builder.add(entry, (*stream, seqnum), time, turn.batch))
            {
                turn.changes.filtered += 1;
            } else if entry.is_cut_off() || entry.left_out_bytes() > 0 {
                let why = match entry.left_out_bytes() {
                    0 => "it is damaged".to_owned(),
                    _ => format!("it is over {} MiB or 2,048 fields", ENTRY_BYTES >> 20),
                };
                let message = format!("the entry of {time} lacks some fields, because {why}");
                turn.changes.notices.push(Notice::new(NoticeKind::Lost, file.path.display(), message));
                turn.changes.lost_bytes += entry.left_out_bytes() as i64;
            }
        }
        Ok(Step::Ended(Ok(())))
    }

    fn finish(&mut self, reading: &mut Reading, outcome: &Result<(), String>, turn: &mut Turn<'_>) {
        let Reading { file, position, .. } = reading;
        let has_failed_before = self.failures.contains_key(&file.header.file_id);
        let unread = file.header.entries.saturating_sub(position.entries);
        match outcome {
            Err(cause) => return self.fail(file, &format!("journalctl cannot read it: {cause}"), turn),
            // An archive that ends early twice always will. Reporting that at every start would help nobody.
            Ok(()) if position.is_behind(&file.header) && !(file.header.is_archived && has_failed_before) => {
                return self.fail(file, &format!("journalctl does not find {unread} of its entries"), turn);
            }
            Ok(()) if unread == 0 => {}
            Ok(()) => {
                position.entries += unread;
                let message = format!("it is damaged, and {unread} of its entries cannot be read");
                turn.changes.notices.push(Notice::new(NoticeKind::Lost, file.path.display(), message));
            }
        }
        self.failures.remove(&file.header.file_id);
    }

    fn fail(&mut self, file: &JournalFile, cause: &str, turn: &mut Turn<'_>) {
        let (attempts, due) = self.failures.entry(file.header.file_id).or_default();
        *due = turn.now.monotonic + Duration::from_secs(1 << (*attempts).min(8)).min(LONGEST_RETRY_DELAY);
        *attempts = attempts.saturating_add(1);
        self.is_incomplete |= *attempts < REPORTED_ATTEMPT;
        if *attempts == REPORTED_ATTEMPT {
            turn.changes.notices.push(Notice::new(NoticeKind::Failed, file.path.display(), cause));
        }
    }
}
