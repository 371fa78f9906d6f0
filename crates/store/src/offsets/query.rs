//! Which offsets an operator wants, and in what order.

use std::collections::HashSet;
use std::str::FromStr;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_offsets::Status;

/// Chooses and orders rows. A row must meet every condition. The default is every row, sorted by file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffsetQuery {
    /// Text that the name of the device or of the node contains, in any letter case.
    pub device: String,
    /// The node's whole name.
    pub node: Option<String>,
    /// Text that the file's path contains, in any letter case.
    pub file: String,
    /// The ids of the only streams that are wanted.
    pub streams: Option<HashSet<StreamId>>,
    /// The type of log.
    pub kind: Option<String>,
    /// The status.
    pub status: Option<Status>,
    /// Leaves out the `COMPLETE` rows that were last updated longer ago. Other rows always show.
    pub window: Option<Duration>,
    /// The column to sort by. Ties are sorted by file, node and age.
    pub sort: OffsetColumn,
    /// Whether the order is reversed.
    pub is_descending: bool,
    /// How many of the first rows to leave out.
    pub skip: usize,
    /// The most rows to give.
    pub limit: Option<usize>,
}

/// A column that offsets can be sorted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetColumn {
    /// The device, and then the node.
    Device,
    /// The type of log.
    Type,
    /// The file's path.
    #[default]
    File,
    /// The byte offset.
    Offset,
    /// The records read.
    Records,
    /// The status, by name.
    Status,
    /// When it was last updated.
    Updated,
}

impl OffsetColumn {
    /// Every column, with its name.
    pub const ALL: &[(Self, &str)] = &[
        (Self::Device, "device"),
        (Self::Type, "type"),
        (Self::File, "file"),
        (Self::Offset, "offset"),
        (Self::Records, "records"),
        (Self::Status, "status"),
        (Self::Updated, "updated"),
    ];
}

/// A text that names no [`OffsetColumn`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a column: use device, type, file, offset, records, status or updated")]
pub struct UnknownColumn(String);

impl FromStr for OffsetColumn {
    type Err = UnknownColumn;

    fn from_str(text: &str) -> Result<Self, UnknownColumn> {
        let found = Self::ALL.iter().copied().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found.map(|(column, _)| column).ok_or_else(|| UnknownColumn(text.to_owned()))
    }
}
