use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Status;

/// Which of one node's patterns have had their first sync.
///
/// This is explicit, because neither an empty table nor a file's age can stand in for it: logrotate
/// gives an archive the modification time of its original. Commit a pattern's marker together with the
/// `SKIPPED` rows of its first sync.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstSync {
    done: BTreeSet<String>,
}

impl FirstSync {
    /// Whether `pattern` has had its first sync.
    pub fn is_done(&self, pattern: &str) -> bool {
        self.done.contains(pattern)
    }

    /// Records that `pattern` has had its first sync.
    pub fn finish(&mut self, pattern: impl Into<String>) {
        self.done.insert(pattern.into());
    }

    /// Makes the next sync of `pattern` a first one again. Returns whether it had had one.
    pub fn forget(&mut self, pattern: &str) -> bool {
        self.done.remove(pattern)
    }

    /// The status in which a rotated file starts when `pattern` covers it only as a member of a family:
    /// history is skipped, and what rotates later is read.
    pub fn status_of_member(&self, pattern: &str) -> Status {
        if self.is_done(pattern) { Status::InProgress } else { Status::Skipped }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_added_later_has_its_own_first_sync() {
        let mut node = FirstSync::default();
        node.finish("app.log");
        assert_eq!(node.status_of_member("app.log"), Status::InProgress);
        assert_eq!(node.status_of_member("db.log"), Status::Skipped);
    }
}
