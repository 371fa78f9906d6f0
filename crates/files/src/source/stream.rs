//! What the source knows of one stream, besides its identity.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::codec::{self, CodecError};
use fishweir_event::{Checkpoint, DecodeState, Metadata, Now};
use fishweir_offsets::{Holder, Row, Status, Step};
use fishweir_seekstate::{Record, Stat};
use serde::{Deserialize, Serialize};

use super::checkpointer::CommitState;
use super::history::{History, StoredHistory};
use super::reader::ReadState;
use super::scanner::ScanState;

/// The first byte of a checkpoint's state.
const FORMAT_VERSION: u8 = 2;

/// The part that outlives a restart. Its serde form is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) decode: EncodedState,
    /// The id of the pattern that found it.
    pub(super) pattern: u64,
    /// How many decompressed bytes it is known to have had.
    pub(super) known_bytes: u64,
    /// How many of them are lost, and how many of those the ledger has counted.
    pub(super) lost_bytes: u64,
    pub(super) counted_lost_bytes: u64,
    /// It has been seen under another name, so its writer has moved on or soon will.
    pub(super) was_renamed: bool,
    /// It was ended because its file had gone, so an archive of it that turns up may have more.
    pub(super) ended_without_file: bool,
    /// The size and modification time at which its archive was found to be damaged or to end early.
    pub(super) damaged_at: Option<Box<(u64, i64)>>,
    /// It is stored after the rest, since format 1 has none.
    #[serde(skip)]
    pub(super) fragment: Option<Box<Fragment>>,
    /// It is stored last, for the same reason.
    #[serde(skip)]
    pub(super) history: History,
}

/// A last line that was delivered with no newline, and is decoded again if more of it comes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fragment {
    /// Where its event starts. It is the cursor if format 1 did not say whether there is one.
    pub(super) offset: u64,
    /// The state before it was decoded.
    pub(super) decode: EncodedState,
}

/// A [`DecodeState`] in its stored form, which takes a fifth of the memory. Empty is the default state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct EncodedState(Box<[u8]>);

impl EncodedState {
    pub(super) fn new(state: &DecodeState) -> Self {
        Self(codec::encode(state).unwrap_or_default().into())
    }

    /// The default state learns the format of times again, so it also stands in for a damaged one.
    pub(super) fn unpack(&self) -> DecodeState {
        if self.0.is_empty() { DecodeState::default() } else { codec::decode(&self.0).unwrap_or_default() }
    }
}

pub(super) struct Stream {
    pub(super) row: Row,
    pub(super) saved: Saved,
    /// The input that follows it, if any in this run does.
    pub(super) input: Option<usize>,
    /// Which of that input's decoders it is read with.
    pub(super) decoder: u32,
    /// Its last line has no newline, and waits for a writer that may yet finish it.
    pub(super) awaits_newline: bool,
    /// The labels of its events, cached between reads.
    pub(super) metadata: Option<Arc<Metadata>>,
    /// The monotonic time at which its file last changed. That can be before the run began.
    changed_ns: i64,
    /// The size and modification time that its file was last seen with.
    seen: (u64, i64),
    /// Where a run that reads to the end stops, however fast the file grows.
    pub(super) stop_offset: u64,
    /// No pattern covers its file any more, so it ends once it has been read.
    pub(super) is_uncovered: bool,
    /// Its file changed in a way that has to be checked before more is read.
    pub(super) needs_recheck: bool,
    pub(super) scan: ScanState,
    pub(super) read: ReadState,
    pub(super) commit: CommitState,
}

impl Stream {
    pub(super) fn new(row: Row, saved: Saved) -> Self {
        Self {
            commit: CommitState::at(row.offset),
            awaits_newline: row.holder == Holder::Unterminated,
            row,
            saved,
            input: None,
            decoder: 0,
            metadata: None,
            changed_ns: 0,
            seen: (0, 0),
            stop_offset: 0,
            is_uncovered: false,
            needs_recheck: false,
            scan: ScanState::default(),
            read: ReadState::default(),
        }
    }

    /// Fails if a later release saved `checkpoint`.
    pub(super) fn refuse_later(checkpoint: &Checkpoint) -> Result<(), CodecError> {
        codec::refuse_later(FORMAT_VERSION, &checkpoint.state)
    }

    pub(super) fn restore(checkpoint: Checkpoint) -> Result<(Self, Record), CodecError> {
        let (record, saved, fragment, history) = match checkpoint.state.first() {
            Some(1) => {
                let (record, saved): (Record, Saved) = codec::decode_versioned(1, &checkpoint.state)?;
                let unknown = Fragment { offset: record.cursor().offset, decode: saved.decode.clone() };
                (record, saved, Some(unknown.into()), StoredHistory::default())
            }
            _ => codec::decode_versioned(FORMAT_VERSION, &checkpoint.state)?,
        };
        let history = History::restore(history, &record);
        Ok((Self::new(checkpoint.row, Saved { fragment, history, ..saved }), record))
    }

    /// The state of its checkpoint.
    pub(super) fn encode(&self, record: &Record) -> Result<Vec<u8>, CodecError> {
        let saved = &self.saved;
        codec::encode_versioned(
            FORMAT_VERSION,
            &(record, saved, &saved.fragment, saved.history.stored(record)),
        )
    }

    pub(super) fn holder(&self, record: &Record) -> Holder {
        match record.displaced_ns() {
            Some(_) => Holder::Gone,
            None if record.is_archive() => Holder::Archive,
            None if self.awaits_newline => Holder::Unterminated,
            None => Holder::Plain,
        }
    }

    /// Makes it a new stream of the same file, at `offset`.
    pub(super) fn start_over(&mut self, offset: u64, saved: Saved) {
        let fresh = Self::new(Row { offset, ..self.row.clone() }, saved);
        let Self { decoder, changed_ns, seen, stop_offset, is_uncovered, .. } = *self;
        let scan = self.scan.for_restart();
        *self = Self { decoder, changed_ns, seen, stop_offset, is_uncovered, scan, ..fresh };
    }

    /// Keeps `metadata` for its next read, and shows it in its row.
    pub(super) fn label(&mut self, metadata: &Arc<Metadata>) {
        if self.metadata.is_none() {
            let (row, names) = (&mut self.row, [&metadata.sourcetype, &metadata.index, &metadata.host]);
            let labels = [&mut row.kind, &mut row.index, &mut row.host].into_iter().zip(names);
            for (saved, name) in labels.filter(|(saved, name)| ***saved != ***name) {
                *saved = name.as_str().into();
            }
            self.metadata = Some(metadata.clone());
        }
    }

    pub(super) fn is_in_progress(&self) -> bool {
        self.row.status == Status::InProgress
    }

    /// Whether it is in progress, and an input of this run reads it.
    pub(super) fn is_followed(&self) -> bool {
        self.is_in_progress() && self.input.is_some()
    }

    /// Takes a step that the caller has made sure is legal: only streams in progress are ever queued.
    pub(super) fn step(&mut self, step: Step, now: Now) {
        let taken = self.row.apply(step, now.wall.as_nanos());
        debug_assert_eq!(taken, Ok(()));
    }

    /// Records that its file last changed `ago` before `now`.
    pub(super) fn note_change(&mut self, now: Now, ago: Duration) {
        self.changed_ns = nanos(now.monotonic) - nanos(ago);
    }

    /// Records that its file now has `stat`.
    pub(super) fn note_stat(&mut self, stat: &Stat, now: Now) {
        if std::mem::replace(&mut self.seen, stat.size_and_time()) != self.seen {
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
