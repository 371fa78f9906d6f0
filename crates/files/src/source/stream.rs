//! What the source knows of one stream, besides its identity.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::codec::{self, CodecError};
use fishweir_event::{Checkpoint, DecodeState, Metadata, Now, StreamId};
use fishweir_offsets::{Holder, Row, Status, Step};
use fishweir_seekstate::{Record, Stat};
use serde::{Deserialize, Serialize};

use super::check::Check;
use super::nul_tail::NulTail;
use super::reader::Place;

/// The first byte of a checkpoint's state.
const FORMAT_VERSION: u8 = 2;

/// The part that outlives a restart. Its serde form is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) decode: Packed,
    /// The id of the pattern that found it.
    pub(super) pattern: u64,
    /// How many decompressed bytes it is known to have had.
    pub(super) known_bytes: u64,
    /// How many of them are out of reach, and how many of those the ledger has been told of.
    pub(super) lost_bytes: u64,
    pub(super) counted_lost_bytes: u64,
    /// It has been seen under another name, so its writer has moved on or soon will.
    pub(super) was_renamed: bool,
    /// It was ended because its file had gone, so an archive of it that turns up may have more.
    pub(super) was_given_up: bool,
    /// The size and modification time at which its archive was found to be damaged or to end early.
    pub(super) stuck_at: Option<Box<(u64, i64)>>,
    /// It is stored after the rest, since format 1 has none.
    #[serde(skip)]
    pub(super) fragment: Option<Box<Fragment>>,
}

/// A last line that was delivered with no newline, and is decoded again if more of it comes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fragment {
    /// Where its event starts. It is the cursor if format 1 did not say whether there is one.
    pub(super) offset: u64,
    /// The state before it was decoded.
    pub(super) decode: Packed,
}

/// A [`DecodeState`] in its stored form, which takes a fifth of the memory. Empty is the default state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Packed(Box<[u8]>);

impl Packed {
    pub(super) fn new(state: &DecodeState) -> Self {
        Self(codec::encode(state).unwrap_or_default().into())
    }

    /// The default state learns the format of times again, so it also stands in for a damaged one.
    pub(super) fn unpack(&self) -> DecodeState {
        if self.0.is_empty() { DecodeState::default() } else { codec::decode(&self.0).unwrap_or_default() }
    }
}

/// How soon a stream's changes have to be committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unsaved {
    #[default]
    No,
    /// Only its size or its existence is news. Reading it will save that anyway.
    Soon,
    Now,
}

pub(super) struct Stream {
    pub(super) row: Row,
    pub(super) saved: Saved,
    /// The input that follows it, if any in this run does.
    pub(super) input: Option<usize>,
    /// Which of that input's decoders it is read with.
    pub(super) decoder: u32,
    /// Its last line has been idle for a while, and a writer may yet finish it.
    pub(super) awaits_newline: bool,
    /// Whether this run has reported that it was written again with the same bytes.
    pub(super) has_told_rewrite: bool,
    pub(super) unsaved: Unsaved,
    /// The offset of its last checkpoint.
    checkpointed: u64,
    pub(super) metadata: Option<Arc<Metadata>>,
    pub(super) place: Option<Arc<Place>>,
    pub(super) timer: Option<Duration>,
    /// What it adds to its input's backlog.
    pub(super) backlog_bytes: u64,
    /// The monotonic time at which its file last changed. That can be before the run began.
    changed_ns: i64,
    /// The size and modification time that its file was last seen with.
    seen: (u64, i64),
    /// Where a run that reads to the end stops, however fast the file grows.
    pub(super) goal: u64,
    /// No pattern leads to it any more, so it is let go once it has been read.
    pub(super) is_left_behind: bool,
    /// Only a shape leads to its file.
    pub(super) is_shaped: bool,
    /// Its file changed in a way that has to be checked before more is read.
    pub(super) is_suspect: bool,
    /// Its file was gone, or held other bytes, when this run began.
    pub(super) went_while_stopped: bool,
    /// Whether this run has reported that it cannot be read.
    pub(super) has_told_error: bool,
    pub(super) nul_tail: Option<Box<NulTail>>,
    /// It is kept here, so that closing the archive does not start its check again.
    pub(super) check: Option<Box<Check>>,
    /// The end of its last line, if that has no newline and redactions apply.
    pub(super) unfinished_line: Option<Box<[u8]>>,
    /// The scan in which its file was last seen, or found to be missing.
    pub(super) scan: u64,
}

impl Stream {
    pub(super) fn new(row: Row, saved: Saved) -> Self {
        Self {
            checkpointed: row.offset,
            decoder: 0,
            awaits_newline: row.holder == Holder::Unterminated,
            has_told_rewrite: false,
            row,
            saved,
            input: None,
            unsaved: Unsaved::No,
            metadata: None,
            place: None,
            timer: None,
            backlog_bytes: 0,
            changed_ns: 0,
            seen: (0, 0),
            goal: 0,
            is_left_behind: false,
            is_shaped: false,
            is_suspect: false,
            went_while_stopped: false,
            has_told_error: false,
            nul_tail: None,
            check: None,
            unfinished_line: None,
            scan: 0,
        }
    }

    /// Fails if a later release saved `checkpoint`.
    pub(super) fn refuse_later(checkpoint: &Checkpoint) -> Result<(), CodecError> {
        codec::refuse_later(FORMAT_VERSION, &checkpoint.state)
    }

    pub(super) fn restore(checkpoint: Checkpoint) -> Result<(Self, Record), CodecError> {
        let (record, saved, fragment) = match checkpoint.state.first() {
            Some(1) => {
                let (record, saved): (Record, Saved) = codec::decode_versioned(1, &checkpoint.state)?;
                let unknown = Fragment { offset: record.cursor().offset, decode: saved.decode.clone() };
                (record, saved, Some(unknown.into()))
            }
            _ => codec::decode_versioned(FORMAT_VERSION, &checkpoint.state)?,
        };
        Ok((Self::new(checkpoint.row, Saved { fragment, ..saved }), record))
    }

    pub(super) fn checkpoint(&mut self, stream: StreamId, record: &Record) -> Result<Checkpoint, CodecError> {
        let state = codec::encode_versioned(FORMAT_VERSION, &(record, &self.saved, &self.saved.fragment))?;
        let from = std::mem::replace(&mut self.checkpointed, self.row.offset);
        self.unsaved = Unsaved::No;
        self.row.holder = match record.displaced_ns() {
            Some(_) => Holder::Gone,
            None if record.is_archive() => Holder::Archive,
            None if self.awaits_newline => Holder::Unterminated,
            None => Holder::Plain,
        };
        Ok(Checkpoint { stream, range: from..self.row.offset, row: self.row.clone(), state })
    }

    /// Makes it a new stream of the same file, at `offset`.
    pub(super) fn start_over(&mut self, offset: u64, saved: Saved) {
        let fresh = Self::new(Row { offset, ..self.row.clone() }, saved);
        let Self { decoder, changed_ns, seen, goal, is_left_behind, is_shaped, scan, .. } = *self;
        *self = Self { decoder, changed_ns, seen, goal, is_left_behind, is_shaped, scan, ..fresh };
    }

    /// Keeps `metadata` for its next read, and shows it in its row.
    pub(super) fn label(&mut self, metadata: &Arc<Metadata>) {
        if self.metadata.is_none() {
            let (row, names) = (&mut self.row, [&metadata.sourcetype, &metadata.index, &metadata.host]);
            let labels = [&mut row.kind, &mut row.index, &mut row.host].into_iter().zip(names);
            labels
                .filter(|(saved, name)| ***saved != ***name)
                .for_each(|(saved, name)| *saved = name.as_str().into());
            self.metadata = Some(metadata.clone());
        }
    }

    pub(super) fn is_in_progress(&self) -> bool {
        self.row.status == Status::InProgress
    }

    /// Takes a step that the caller has made sure is legal: only streams in progress are ever queued.
    pub(super) fn step(&mut self, step: Step, now: Now) {
        let taken = self.row.apply(step, now.wall.as_nanos());
        debug_assert_eq!(taken, Ok(()));
    }

    /// Notes that its file had last changed `ago` before `now`.
    pub(super) fn note_change(&mut self, now: Now, ago: Duration) {
        self.changed_ns = nanos(now.monotonic) - nanos(ago);
    }

    /// Notes that `stat` is said of its file now.
    pub(super) fn note_stat(&mut self, stat: &Stat, now: Now) {
        let seen = (stat.size, stat.modified_ns);
        if std::mem::replace(&mut self.seen, seen) != seen {
            self.note_change(now, Duration::ZERO);
        }
    }

    /// For how long its file has not changed. A step of the wall clock does not affect it.
    pub(super) fn idle(&self, now: Now) -> Duration {
        Duration::from_nanos(nanos(now.monotonic).saturating_sub(self.changed_ns).try_into().unwrap_or(0))
    }
}

fn nanos(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}
