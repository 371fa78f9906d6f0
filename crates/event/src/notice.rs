use std::fmt;

/// A message for the operator about one file, sender or destination.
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
    /// Something was skipped on purpose.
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
