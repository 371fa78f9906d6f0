//! How far one key has been read: its row in the offsets, and what is saved beside that.

use crc_fast::{CrcAlgorithm, Digest};
use fishweir_event::{Checkpoint, DecodeState, Fault, StreamId, Timestamp, codec};
use fishweir_offsets::{Row, Status};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Object;
use crate::jobs::{Output, Run};

const VERSION: u8 = 1;
/// How many of a key's earlier ETags are known to have been read.
const EARLIER_LIMIT: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Saved {
    /// The stream of its events. Unlike the row's, it changes whenever the key is read from its start again.
    pub(super) events: StreamId,
    pub(super) etag: String,
    pub(super) version: Option<String>,
    /// Hashes of the ETags and versions before that, for notifications that come twice and out of order.
    earlier: Vec<u64>,
    /// Whether the offset is one in the object's own bytes.
    pub(super) is_seekable: bool,
    /// Whether it was skipped for being in archive storage.
    pub(super) is_archived: bool,
    /// The CRC of the bytes before the offset.
    pub(super) crc: u64,
    pub(super) decode: DecodeState,
}

pub(super) struct Progress {
    stream: StreamId,
    /// Where the last checkpoint ended.
    reported: u64,
    /// Whether the row has gone back to its start since.
    has_restarted: bool,
    pub(super) row: Row,
    pub(super) saved: Saved,
}

/// The stream of the row of the object at `url`.
pub(super) fn stream(run: &Run, url: &str) -> StreamId {
    StreamId::from_name(run.name()).derive(url.as_bytes())
}

/// The CRC of whatever gave `crc`, followed by `bytes`. The CRC of nothing is 0.
pub(super) fn extend_crc(crc: u64, bytes: &[u8]) -> u64 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc64Nvme, !crc);
    digest.update(bytes);
    digest.finalize()
}

fn edition(etag: &str, version: Option<&String>) -> u64 {
    xxh3_64(format!("{etag} {}", version.map_or("", String::as_str)).as_bytes())
}

impl Progress {
    /// What is saved of the object at `url`, or a row at its start.
    pub(super) fn of(run: &Run, url: &str) -> Result<Self, Fault> {
        let stream = stream(run, url);
        let Some(Checkpoint { row, state, .. }) = run.checkpoint(stream) else {
            let row = Row::new(run.name(), "", url, Status::InProgress, 0);
            return Ok(Self {
                stream,
                reported: 0,
                has_restarted: false,
                row,
                saved: Saved { events: stream, ..Saved::default() },
            });
        };
        let saved = codec::decode_versioned(VERSION, &state).map_err(codec::CodecError::into_fault)?;
        Ok(Self { stream, reported: row.offset, has_restarted: false, row, saved })
    }

    /// Whether the key has no row yet.
    pub(super) fn is_new(&self) -> bool {
        self.row.updated_ns == 0
    }

    /// Whether there is nothing more to do for `object`.
    pub(super) fn is_done_with(&self, object: &Object) -> bool {
        let is_due = self.saved.is_archived && object.is_restored;
        self.row.status.is_terminal() && object.etag.as_ref() == Some(&self.saved.etag) && !is_due
    }

    /// Whether `object` was read before what the key holds now.
    pub(super) fn has_passed(&self, object: &Object) -> bool {
        object
            .etag
            .as_ref()
            .is_some_and(|etag| self.saved.earlier.contains(&edition(etag, object.version.as_ref())))
    }

    /// Says which bytes the row is of from now on.
    pub(super) fn take_up(&mut self, etag: &str, version: Option<&String>) {
        let Saved { earlier, etag: old, version: old_version, .. } = &mut self.saved;
        if old != etag && self.row.status == Status::Complete {
            earlier.insert(0, edition(old, old_version.as_ref()));
            earlier.truncate(EARLIER_LIMIT);
        }
        (self.saved.etag, self.saved.version, self.saved.is_archived) =
            (etag.to_owned(), version.cloned(), false);
        (self.row.status, self.row.error) = (Status::InProgress, None);
    }

    /// Goes back to the first byte, with new ids for the events.
    pub(super) fn start_over(&mut self) {
        self.has_restarted = true;
        let Saved { events, etag, version, earlier, .. } = std::mem::take(&mut self.saved);
        self.saved = Saved { events: events.derive(b"again"), etag, version, earlier, ..Saved::default() };
        self.row = Row {
            offset: 0,
            size: 0,
            records: 0,
            status: Status::InProgress,
            error: None,
            ..self.row.clone()
        };
    }

    /// Adds a checkpoint to what `out` will commit.
    pub(super) fn save(&mut self, out: &mut Output<'_>) -> Result<(), Fault> {
        self.row.updated_ns = Timestamp::now().as_nanos();
        let (stream, end, state) =
            (self.stream, self.row.offset, codec::encode_versioned(VERSION, &self.saved)?);
        let checkpoints = &mut out.raw().1.checkpoints;
        let mut start = std::mem::replace(&mut self.reported, end);
        if std::mem::take(&mut self.has_restarted) {
            // The pipeline lets only a cleared stream go back.
            let row = Row { status: Status::Cleared, ..self.row.clone() };
            checkpoints.push(Checkpoint { stream, range: start..start, row, state: state.clone() });
            start = 0;
        }
        checkpoints.push(Checkpoint { stream, range: start..end, row: self.row.clone(), state });
        Ok(())
    }
}

/// Forgets a key that is gone. If it was not read to its end, that is a loss, which `cause` explains.
pub(super) fn forget(checkpoint: &Checkpoint, cause: &str, out: &mut Output<'_>) {
    let Checkpoint { stream, row, .. } = checkpoint;
    if row.status == Status::InProgress {
        out.gap(&row.file, format_args!("{cause}, with about {} bytes unread", row.unread_bytes()));
        out.raw().1.lost_bytes += row.unread_bytes().cast_signed();
    }
    out.raw().1.forgotten.push(*stream);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_saved_form_is_stable() {
        let crc = extend_crc(extend_crc(0, b"1234"), b"56789");
        assert_eq!(crc, 0xae8b_1486_0a79_9888);
        let (etag, version) = ("e".to_owned(), Some("v".to_owned()));
        let saved = Saved {
            events: StreamId(7),
            etag,
            version,
            earlier: vec![9],
            is_seekable: true,
            crc: 5,
            ..Saved::default()
        };
        let golden = [1, 7, 1, b'e', 1, 1, b'v', 1, 9, 1, 0, 5];
        let decode = codec::encode(&DecodeState::default()).unwrap();
        assert_eq!(codec::encode_versioned(VERSION, &saved).unwrap(), [&golden[..], &decode].concat());
    }
}
