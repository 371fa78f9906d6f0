use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Holder, Status};

/// How far one stream has been read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The machine that holds the file; `local` for this one.
    pub node: Arc<str>,
    /// The type of log: its sourcetype.
    pub kind: Arc<str>,
    /// The index of its events, or nothing if the source does not say.
    pub index: Arc<str>,
    /// The host of its events, or nothing if the source does not say.
    pub host: Arc<str>,
    /// The file that last held the stream. A name never carries a status: it follows renames.
    pub file: Arc<str>,
    /// What kind of file that is.
    pub holder: Holder,
    /// The first byte not yet read, counted after decompression.
    pub offset: u64,
    /// The bytes known to exist. Never less than `offset`.
    pub size: u64,
    /// The events read so far.
    pub records: u64,
    /// Where the file stands.
    pub status: Status,
    /// When the last step was taken, in nanoseconds since the Unix epoch.
    pub updated_ns: i64,
    /// Why the last attempt failed. The next advance removes it.
    pub error: Option<String>,
}

/// Something that happened while reading.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// More was read.
    Advance {
        /// The new offset.
        offset: u64,
        /// The events read since the old one.
        records: u64,
    },
    /// Reading failed, and will resume from the offset.
    Fail(String),
    /// Nothing more will ever be read. If bytes are unread, a [`Fail`](Self::Fail) must first say why, and its
    /// error stays.
    Complete,
    /// A cleared file is taken up again from its first byte.
    Restart,
}

/// A step that the row does not allow. The row is left as it was.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StepError {
    /// The status has no such step.
    #[error("{file}: a {status} file cannot take the step {step:?}")]
    Illegal {
        /// The row's file.
        file: Arc<str>,
        /// The row's status.
        status: Status,
        /// The refused step.
        step: Step,
    },
    /// The offset would have moved back.
    #[error("{file}: the offset cannot go back from {from} to {to}")]
    Backwards {
        /// The row's file.
        file: Arc<str>,
        /// The row's offset.
        from: u64,
        /// The refused offset.
        to: u64,
    },
    /// The file would have been complete with bytes unread, and no error to explain them.
    #[error("{file}: it cannot be complete with {unread_bytes} bytes unread and no error")]
    Unread {
        /// The row's file.
        file: Arc<str>,
        /// The bytes after its offset.
        unread_bytes: u64,
    },
}

impl Row {
    /// A row at offset 0.
    pub fn new(
        node: impl Into<Arc<str>>,
        kind: impl Into<Arc<str>>,
        file: impl Into<Arc<str>>,
        status: Status,
        now_ns: i64,
    ) -> Self {
        let (node, kind, file) = (node.into(), kind.into(), file.into());
        let (index, host) = Default::default();
        Self {
            node,
            kind,
            index,
            host,
            file,
            holder: Holder::Plain,
            offset: 0,
            size: 0,
            records: 0,
            status,
            updated_ns: now_ns,
            error: None,
        }
    }

    /// Takes one step.
    ///
    /// # Errors
    ///
    /// Only an `IN_PROGRESS` row advances, fails or completes, and only a `CLEARED` one restarts. So an
    /// acknowledgement that arrives after [`clear`](Self::clear) cannot undo it. A row with unread bytes
    /// completes only if it has an error.
    pub fn apply(&mut self, step: Step, now_ns: i64) -> Result<(), StepError> {
        match (self.status, step) {
            (Status::InProgress, Step::Advance { offset, .. }) if offset < self.offset => {
                return Err(StepError::Backwards { file: self.file.clone(), from: self.offset, to: offset });
            }
            (Status::InProgress, Step::Advance { offset, records }) => {
                self.offset = offset;
                self.size = self.size.max(offset);
                self.records = self.records.saturating_add(records);
                self.error = None;
            }
            (Status::InProgress, Step::Fail(error)) => self.error = Some(error),
            (Status::InProgress, Step::Complete) if self.unread_bytes() > 0 && self.error.is_none() => {
                return Err(StepError::Unread { file: self.file.clone(), unread_bytes: self.unread_bytes() });
            }
            (Status::InProgress, Step::Complete) => self.status = Status::Complete,
            (Status::Cleared, Step::Restart) => {
                (self.status, self.offset, self.records, self.error) = (Status::InProgress, 0, 0, None);
            }
            (status, step) => return Err(StepError::Illegal { file: self.file.clone(), status, step }),
        }
        self.updated_ns = now_ns;
        Ok(())
    }

    /// Asks for the file to be read again, and takes its offset back to 0. This is an operator's act and not a
    /// [`Step`], so it is allowed from every status.
    pub fn clear(&mut self, now_ns: i64) {
        (self.status, self.offset, self.records, self.error) = (Status::Cleared, 0, 0, None);
        self.updated_ns = now_ns;
    }

    /// The bytes known to exist and not yet read.
    pub fn unread_bytes(&self) -> u64 {
        self.size.saturating_sub(self.offset)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let step = prop_oneof![
            4 => (0..1000u64, 0..10u64).prop_map(|(offset, records)| Step::Advance { offset, records }),
            2 => Just(Step::Fail("unreadable".into())),
            1 => Just(Step::Complete),
            1 => Just(Step::Restart),
        ];
        prop::collection::vec(step, 0..40)
    }

    fn row(status: Status) -> Row {
        Row::new("local", "app", "app.log", status, 0)
    }

    proptest! {
        #![proptest_config(fishweir_test_seeds::config(256, 1))]

        #[test]
        fn terminal_states_stay_terminal_and_refused_steps_change_nothing(
            status in prop::sample::select(&Status::ALL[..]),
            size in 0..1000u64,
            steps in steps(),
        ) {
            let mut row = Row { size, ..row(status) };
            for (now, step) in (1..).zip(steps) {
                let before = row.clone();
                let taken = row.apply(step, now).is_ok();
                prop_assert!(!(taken && before.status.is_terminal()));
                prop_assert!(taken || row == before);
                prop_assert!(row.offset >= before.offset && row.offset <= row.size);
                let has_completed = taken && row.status == Status::Complete;
                prop_assert!(!has_completed || row.unread_bytes() == 0 || row.error.is_some());
            }
        }
    }

    #[test]
    fn a_failed_archive_keeps_its_offset_and_loses_its_error_on_resuming() {
        let mut row = row(Status::InProgress);
        row.apply(Step::Advance { offset: 400, records: 4 }, 1).unwrap();
        row.apply(Step::Fail("ends early".into()), 2).unwrap();
        assert_eq!(
            (row.status, row.offset, row.error.as_deref()),
            (Status::InProgress, 400, Some("ends early"))
        );
        row.apply(Step::Advance { offset: 1000, records: 6 }, 3).unwrap();
        assert_eq!((row.records, row.error), (10, None));
    }

    #[test]
    fn an_unread_file_is_complete_only_with_an_error() {
        let mut row = Row { size: 10, ..row(Status::InProgress) };
        let refused = StepError::Unread { file: row.file.clone(), unread_bytes: 10 };
        assert_eq!(row.apply(Step::Complete, 1), Err(refused));
        row.apply(Step::Fail("deleted".into()), 2).unwrap();
        row.apply(Step::Complete, 3).unwrap();
        assert_eq!((row.status, row.error.as_deref()), (Status::Complete, Some("deleted")));
    }

    #[test]
    fn a_late_advance_cannot_undo_a_clear() {
        let mut row = row(Status::InProgress);
        row.apply(Step::Advance { offset: 400, records: 4 }, 1).unwrap();
        row.clear(2);
        assert_eq!((row.offset, row.records, row.unread_bytes()), (0, 0, 400));
        assert!(row.apply(Step::Advance { offset: 500, records: 1 }, 3).is_err());
        row.apply(Step::Restart, 4).unwrap();
        assert_eq!((row.status, row.offset, row.records), (Status::InProgress, 0, 0));
    }
}
