//! A job's checkpoints in a compact form, because a bucket can have millions of objects.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fishweir_event::{Checkpoint, StreamId, codec};
use fishweir_offsets::{Holder, Row, Status};

/// The node, kind, index and host, which many rows have in common.
type Names = [Arc<str>; 4];
/// The rest of a row: the file, the holder's index, the offset, size and records, the status, the time of the
/// update, the error, and the checkpoint's state.
type RowFields = (String, usize, [u64; 3], Status, i64, Option<String>, Vec<u8>);

#[derive(Default)]
pub(super) struct PackedCheckpoints {
    names: HashSet<Arc<Names>>,
    packed: BTreeMap<StreamId, (Arc<Names>, Box<[u8]>)>,
}

impl PackedCheckpoints {
    pub(super) fn insert(&mut self, checkpoint: &Checkpoint) {
        let Checkpoint { stream, row, state, .. } = checkpoint;
        let names = [&row.node, &row.kind, &row.index, &row.host].map(Arc::clone);
        let names = self.names.get(&names).cloned().unwrap_or_else(|| {
            let names = Arc::new(names);
            self.names.insert(names.clone());
            names
        });
        let holder = Holder::ALL.iter().position(|holder| *holder == row.holder).unwrap_or_default();
        let counts = [row.offset, row.size, row.records];
        // Text and numbers always encode.
        let fields =
            codec::encode(&(&*row.file, holder, counts, row.status, row.updated_ns, &row.error, state));
        self.packed.insert(*stream, (names, fields.unwrap_or_default().as_slice().into()));
    }

    /// The checkpoint has an empty range at its offset.
    pub(super) fn get(&self, stream: StreamId) -> Option<Checkpoint> {
        let (names, fields) = self.packed.get(&stream)?;
        let (file, holder, [offset, size, records], status, updated_ns, error, state): RowFields =
            codec::decode(fields).ok()?;
        let ([node, kind, index, host], file, holder) =
            (Names::clone(names), file.into(), *Holder::ALL.get(holder)?);
        let row =
            Row { node, kind, index, host, file, holder, offset, size, records, status, updated_ns, error };
        Some(Checkpoint { stream, range: offset..offset, row, state })
    }

    pub(super) fn remove(&mut self, stream: StreamId) {
        self.packed.remove(&stream);
    }

    pub(super) fn ids(&self) -> Vec<StreamId> {
        self.packed.keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_comes_back_as_it_was() {
        let row = Row::new("node", "kind", "file", Status::Skipped, -5);
        let row =
            Row { holder: Holder::Archive, offset: 1, size: 2, records: 3, error: Some("why".into()), ..row };
        let checkpoint = Checkpoint { stream: StreamId(7), range: 1..1, row, state: vec![0, 255] };
        let mut checkpoints = PackedCheckpoints::default();
        checkpoints.insert(&checkpoint);
        assert_eq!(checkpoints.get(StreamId(7)), Some(checkpoint));
    }
}
