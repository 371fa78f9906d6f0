use std::fmt;

use fishweir_event::{Fault, FaultKind};
use fishweir_store::StateError;

use crate::report::Report;

/// Why a pipeline did not start, or did not do all of its work. Whatever was not committed is read
/// again by the next run.
#[derive(Debug, thiserror::Error)]
#[error("{subject}: {cause}")]
pub struct Error {
    kind: ErrorKind,
    subject: String,
    cause: Box<dyn std::error::Error + Send + Sync>,
    report: Option<Box<Report>>,
}

/// Whose fault an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The settings are wrong. The command exits 2.
    Config,
    /// Something could not be read, delivered or saved. The command exits 1.
    Failure,
}

impl Error {
    pub(crate) fn failure(
        subject: impl fmt::Display,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self { kind: ErrorKind::Failure, subject: subject.to_string(), cause: cause.into(), report: None }
    }

    pub(crate) fn config(subject: impl fmt::Display, message: &str) -> Self {
        Self { kind: ErrorKind::Config, ..Self::failure(subject, message) }
    }

    pub(crate) fn from_fault(subject: impl fmt::Display, fault: Fault) -> Self {
        let kind = if fault.kind() == FaultKind::Config { ErrorKind::Config } else { ErrorKind::Failure };
        Self { kind, ..Self::failure(subject, fault.into_cause()) }
    }

    #[cfg(feature = "async")]
    pub(crate) fn copy(&self) -> Self {
        Self { kind: self.kind, ..Self::failure(&self.subject, self.cause.to_string()) }
    }

    pub(crate) fn with_report(self, report: Report) -> Self {
        Self { report: Some(Box::new(report)), ..self }
    }

    /// Whether the settings or the work went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The source, sink or folder that it is about.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// What went wrong there, as the source or sink gave it.
    pub fn cause(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// What the run did achieve, if it started.
    pub fn report(&self) -> Option<&Report> {
        self.report.as_deref()
    }
}

impl From<StateError> for Error {
    fn from(error: StateError) -> Self {
        Self::failure("state", error)
    }
}
