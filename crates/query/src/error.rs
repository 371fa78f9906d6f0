use fishweir_store::StateError;

/// Why a query has no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// The query has a mistake.
    #[error("{cause}, at line {line}, column {column} of the query; {hint}")]
    Invalid {
        /// What is wrong.
        cause: String,
        /// The line, from 1.
        line: usize,
        /// The character within that line, from 1.
        column: usize,
        /// What to write instead.
        hint: String,
    },
    /// The store cannot be read.
    #[error(transparent)]
    Store(#[from] StateError),
    /// It failed as it ran, as when a function is given a wrong value or the temporary folder is full.
    #[error("the query failed: {0}")]
    Failed(String),
}

impl QueryError {
    /// A mistake at the byte `offset` of `text`.
    pub(crate) fn at(text: &str, offset: usize, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|letter| *letter != '\n').count() + 1;
        Self::Invalid {
            cause: cause.into(),
            line: before.matches('\n').count() + 1,
            column,
            hint: hint.into(),
        }
    }

    pub(crate) fn failed(error: impl ToString) -> Self {
        Self::Failed(error.to_string())
    }
}
