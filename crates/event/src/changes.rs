use std::fmt;
use std::ops::Range;

use fishweir_offsets::{Node, Row};

use crate::StreamId;
use crate::source::RewindRequest;

/// Everything that must be committed together with one batch. It is stored in one transaction once the
/// batch is synced, after the changes of every earlier batch.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Changes {
    /// The requests that the source carried out before it made these changes. The pipeline fills this in.
    #[doc(hidden)]
    pub rewound: Vec<RewindRequest>,
    /// Streams that were found, read or renamed.
    pub checkpoints: Vec<Checkpoint>,
    /// Streams to forget, after the checkpoints are applied.
    pub forgotten: Vec<StreamId>,
    /// Values of the source's own, by key, which it gets back when it is next opened. A source that
    /// needs only a position keeps it here. `None` removes a key.
    pub cursors: Vec<(String, Option<Vec<u8>>)>,
    /// How the machine that the source reads from stands, if that has changed.
    pub node: Option<Node>,
    /// What the operator should hear of.
    pub notices: Vec<Notice>,
    /// Who is waiting to hear that the batch is safe.
    pub receipts: Vec<Receipt>,
    /// Whether the receipts wait beyond the commit, until every destination of the run has the batch. They
    /// fail if one of those ends first.
    pub awaits_delivery: bool,
    /// Whether the receipts may wait up to 200 ms for other batches to share their commit, because nothing is
    /// held up meanwhile. That suits a broker's offsets, and not a client that waits for its answer.
    pub receipts_can_wait: bool,
    /// The source bytes that the batch covers.
    pub read_bytes: u64,
    /// Events that were read and then removed by a rule.
    pub filtered: u64,
    /// Events that arrived and were shed for want of room, as datagrams are. They count as read.
    pub dropped: u64,
    /// Events that the source's parser could not read, and that are in the batch as they were.
    pub unparsed: u64,
    /// Bytes that went out of reach unread. Negative when bytes counted as lost turn up again.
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

/// Where one stream stands after a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The stream.
    pub stream: StreamId,
    /// The part of it that the batch covers, which may be empty. It starts where the last one ended:
    /// an overlap is refused, and a gap is recorded.
    pub range: Range<u64>,
    /// What `fishweir offsets` shows. Its offset is the end of `range`.
    pub row: Row,
    /// Whatever else the source needs to resume.
    pub state: Vec<u8>,
}

/// Something about one file, sender or destination that the operator should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// How much it matters.
    pub kind: NoticeKind,
    /// What it is about, such as a path.
    pub subject: String,
    /// What happened, and what to do about it. It never holds event text.
    pub message: String,
}

/// How much a [`Notice`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum NoticeKind {
    /// Nothing is wrong, but the result may surprise.
    Note,
    /// A feed's state changed. That is never a failure of the run.
    Feed,
    /// Something was passed over on purpose.
    Skipped,
    /// A safeguard has begun or ceased to hold or drop events, as it was set to.
    Safeguard,
    /// Something could not be read or delivered, and may be later. `ingest` exits 1.
    Failed,
    /// Something is gone for good. `ingest` exits 1.
    Lost,
}

impl NoticeKind {
    /// The word that is stored and shown, such as `skipped`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Feed => "feed",
            Self::Note => "note",
            Self::Skipped => "skipped",
            Self::Safeguard => "safeguard",
            Self::Failed => "error",
            Self::Lost => "lost",
        }
    }
}

impl Notice {
    /// A notice about `subject`.
    pub fn new(kind: NoticeKind, subject: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self { kind, subject: subject.to_string(), message: message.to_string() }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.message)
    }
}

/// What became of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is synced and committed.
    Committed,
    /// The pipeline stopped first. Its sender should send it again.
    Failed,
}

/// Tells a sender what became of its batch, exactly once. Dropping it says [`Verdict::Failed`].
pub struct Receipt(Option<Box<dyn FnOnce(Verdict) + Send>>);

impl Receipt {
    /// A receipt that calls `notify`, which must not block.
    pub fn new(notify: impl FnOnce(Verdict) + Send + 'static) -> Self {
        Self(Some(Box::new(notify)))
    }

    /// Says that the batch is committed.
    pub fn commit(mut self) {
        self.send(Verdict::Committed);
    }

    fn send(&mut self, verdict: Verdict) {
        if let Some(notify) = self.0.take() {
            notify(verdict);
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.send(Verdict::Failed);
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Receipt")
    }
}
