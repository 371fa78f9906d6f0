use std::borrow::Cow;
use std::fmt;

/// A mistake in a condition, a template or a name. It never repeats a string or a number from the text, which
/// may be a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionError {
    place: Place,
    subject: &'static str,
    cause: Cow<'static, str>,
    hint: Cow<'static, str>,
}

impl ConditionError {
    /// The line within the text, from 1.
    pub fn line(&self) -> usize {
        self.place.line
    }

    /// The character within that line, from 1.
    pub fn column(&self) -> usize {
        self.place.column
    }

    /// What is wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to write instead.
    pub fn hint(&self) -> &str {
        &self.hint
    }

    pub(crate) fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }

    /// Says that the text was a `subject`, and not a condition.
    pub(crate) fn of(self, subject: &'static str) -> Self {
        Self { subject, ..self }
    }
}

impl fmt::Display for ConditionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place: Place { line, column }, subject, cause, hint } = self;
        write!(f, "{cause}, at line {line}, column {column} of the {subject}; {hint}")
    }
}

impl std::error::Error for ConditionError {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) line: usize,
    pub(crate) column: usize,
}

impl Place {
    pub(crate) const START: Self = Self { line: 1, column: 1 };

    /// The place of whatever follows `text`.
    pub(crate) fn after(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
    }

    pub(crate) fn error(
        self,
        cause: impl Into<Cow<'static, str>>,
        hint: impl Into<Cow<'static, str>>,
    ) -> ConditionError {
        ConditionError { place: self, subject: "condition", cause: cause.into(), hint: hint.into() }
    }
}

impl From<sqlparser::tokenizer::Location> for Place {
    fn from(location: sqlparser::tokenizer::Location) -> Self {
        Self { line: location.line.max(1) as usize, column: location.column.max(1) as usize }
    }
}
