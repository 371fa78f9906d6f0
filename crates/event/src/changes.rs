use std::ops::Range;

use fishweir_offsets::{Node, Row};
use serde::{Deserialize, Serialize};

use crate::source::RewindRequest;
use crate::{Notice, Receipt, StreamId};

/// Everything that must be committed together with one batch. It is stored in one transaction once the
/// batch is synced, after the changes of every earlier batch.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Changes {
    /// The rewinds that the source carried out before it made these changes. The pipeline fills this in, and
    /// a source leaves it empty.
    pub rewound: Vec<RewindRequest>,
    /// Streams that were found, read or renamed.
    pub checkpoints: Vec<Checkpoint>,
    /// Streams to forget, after the checkpoints are applied.
    pub forgotten: Vec<StreamId>,
    /// Values of the source's own, by key, which it gets back when it is next opened. A source that
    /// needs only a position keeps it here. `None` removes a key.
    pub cursors: Vec<(String, Option<Vec<u8>>)>,
    /// The new status of the machine that the source reads from, if it has changed.
    pub node: Option<Node>,
    /// Notices for the operator.
    pub notices: Vec<Notice>,
    /// The acknowledgements to send once the batch is committed.
    pub receipts: Vec<Receipt>,
    /// Whether the receipts wait beyond the commit, until every destination of the pipeline has the batch.
    /// They fail if one of those destinations stops first.
    pub awaits_delivery: bool,
    /// Whether the receipts may wait up to 200 ms for other batches to share their commit. Set it when no
    /// sender is blocked meanwhile: for a broker's offsets, but not for a client that waits for a reply.
    pub receipts_can_wait: bool,
    /// The source bytes that the batch covers.
    pub read_bytes: u64,
    /// Events that were read and then removed by a rule.
    pub filtered: u64,
    /// Events that arrived and were shed for want of room, as datagrams are. They count as read.
    pub dropped: u64,
    /// Events that the source's parser could not read, and that are in the batch as they were.
    pub unparsed: u64,
    /// Bytes that can no longer be read, and never were. Negative when bytes counted as lost are found again.
    pub lost_bytes: i64,
}

impl Changes {
    /// Whether there is nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.checkpoints.is_empty()
            && self.rewound.is_empty()
            && self.forgotten.is_empty()
            && self.cursors.is_empty()
            && self.node.is_none()
            && self.notices.is_empty()
            && self.receipts.is_empty()
            && (self.read_bytes, self.filtered, self.dropped, self.unparsed, self.lost_bytes)
                == (0, 0, 0, 0, 0)
    }
}

/// How far one stream has been read after a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The stream.
    pub stream: StreamId,
    /// The part of the stream that the batch covers, which may be empty. It starts where the stream's
    /// previous checkpoint ended: an overlap is refused, and a gap is recorded.
    pub range: Range<u64>,
    /// What `fishweir offsets` shows. Its offset is the end of `range`.
    pub row: Row,
    /// Whatever else the source needs to resume.
    pub state: Vec<u8>,
}
