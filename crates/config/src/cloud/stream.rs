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

#[cfg(feature = "stream")]
impl crate::SourceConfig {
    /// `source`, with the name, labels and rules of this one.
    pub(crate) fn streamed(
        &self,
        source: fishweir_connectors::StreamSource,
    ) -> fishweir_connectors::StreamSource {
        let source = self.name.iter().fold(source, |source, name| source.named(name));
        source.labels(self.labels()).decoding(self.decoding())
    }
}
