//! What a check found, and how it tells that from the events.

use std::collections::BTreeMap;
use std::fmt;

/// How many events a message lists, and how much of each.
const LISTED_EVENTS: usize = 5;
const LISTED_BYTES: usize = 80;

/// What a [`Check`](crate::Check) found wrong. `Debug` shows the same text as `Display`, so that a test which ends
/// with `?` or `unwrap` prints it legibly.
pub struct CheckFailure {
    kind: FailureKind,
    message: String,
    pub(super) trial: u64,
    /// The last things that happened.
    pub(super) history: Vec<String>,
}

/// The kind of a [`CheckFailure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// An event is missing.
    Lost,
    /// An event came more than once.
    Repeated,
    /// There is an event that should not exist, such as part of one.
    Unexpected,
    /// Two events have one id, or an event that was read again has a new one.
    WrongId,
    /// The source gave more events than its turn allowed.
    OverAllowance,
    /// The source, the sink or one of the test's closures returned an error, panicked or never ended.
    Failed,
}

impl CheckFailure {
    pub(super) fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), trial: 0, history: Vec::new() }
    }

    pub(super) fn failed(doing: &str, cause: impl fmt::Display) -> Self {
        Self::new(FailureKind::Failed, format_args!("{doing} failed: {cause}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The trial in which it did. Its number is its seed, so [`Check::trials`](crate::Check::trials) can run it alone.
    pub fn trial(&self) -> u64 {
        self.trial
    }
}

impl fmt::Display for CheckFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "trial {}: {}", self.trial, self.message)?;
        if !self.history.is_empty() {
            f.write_str("\nwhat led to it:")?;
        }
        self.history.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl fmt::Debug for CheckFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CheckFailure {}

/// How often each text occurs.
#[derive(Default)]
pub(super) struct Texts(BTreeMap<Vec<u8>, usize>);

impl<T: AsRef<[u8]>> FromIterator<T> for Texts {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        let mut counts = BTreeMap::new();
        texts.into_iter().for_each(|text| *counts.entry(text.as_ref().to_vec()).or_default() += 1);
        Self(counts)
    }
}

impl Texts {
    pub(super) fn count(&self, text: &[u8]) -> usize {
        self.0.get(text).copied().unwrap_or(0)
    }

    /// Fails if any text and its count are `wrong`.
    pub(super) fn refuse(
        &self,
        kind: FailureKind,
        what: &str,
        is_wrong: impl Fn(&[u8], usize) -> bool,
    ) -> Result<(), CheckFailure> {
        let mut wrong: Vec<_> = self.0.iter().filter(|(text, count)| is_wrong(text, **count)).collect();
        if wrong.is_empty() {
            return Ok(());
        }
        // This puts numbers in their order.
        wrong.sort_by_key(|(text, _)| text.len());
        let listed: Vec<_> = wrong.iter().take(LISTED_EVENTS).map(|(text, _)| quote(text)).collect();
        let more = wrong.len() - listed.len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        Err(CheckFailure::new(kind, format_args!("{what}: {}{more}", listed.join(", "))))
    }

    /// Fails unless `found` has these texts and no others.
    pub(super) fn compare(&self, found: &Self, allows_repeats: bool) -> Result<(), CheckFailure> {
        self.refuse(FailureKind::Lost, "events were lost", |text, count| found.count(text) < count)?;
        found.refuse(FailureKind::Unexpected, "events were not expected", |text, _| self.count(text) == 0)?;
        let is_repeated = |text: &[u8], count| !allows_repeats && count > self.count(text);
        found.refuse(FailureKind::Repeated, "events were repeated", is_repeated)
    }
}

pub(super) fn quote(text: &[u8]) -> String {
    let (shown, rest) = text.split_at(text.len().min(LISTED_BYTES));
    format!("{:?}{}", String::from_utf8_lossy(shown), if rest.is_empty() { "" } else { "…" })
}
