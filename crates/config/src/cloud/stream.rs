//! What the tables of streaming sources have in common.

use serde::Deserialize;

/// Where reading begins the first time.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Start {
    #[default]
    Earliest,
    Latest,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CommitAfter {
    #[default]
    Delivery,
    Store,
}

#[cfg(feature = "stream")]
impl From<CommitAfter> for fishweir_connectors::CommitAfter {
    fn from(setting: CommitAfter) -> Self {
        match setting {
            CommitAfter::Delivery => Self::Delivery,
            CommitAfter::Store => Self::Store,
        }
    }
}
