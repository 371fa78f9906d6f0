use std::fmt;

/// Settings that cannot be used. The message has the file and line where there is one, the key, and the
/// cause. It never quotes a line of the file or a URL, either of which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn at(place: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self(format!("{place}: {cause}"))
    }
}

/// A bad value, and the way to it from the top of the file. A section says what is wrong in these terms,
/// and needs to know nothing of lines.
#[derive(Debug)]
pub(crate) struct Invalid {
    pub(crate) steps: Vec<Step>,
    pub(crate) cause: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Key(&'static str),
    Item(usize),
}

impl Invalid {
    /// Something is wrong with the value in hand.
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        // The error of a regular expression draws the whole pattern before its last line.
        let cause = match cause.rsplit_once("\nerror: ") {
            Some((_, last)) => format!("this is not a regular expression: {last}"),
            None => cause,
        };
        Self { steps: Vec::new(), cause }
    }

    /// The value is that of `key`.
    pub(crate) fn key(mut self, key: &'static str) -> Self {
        self.steps.insert(0, Step::Key(key));
        self
    }

    /// The value is an item of the list `key`.
    pub(crate) fn item(mut self, key: &'static str, index: usize) -> Self {
        self.steps.insert(0, Step::Item(index));
        self.key(key)
    }

    /// The innermost key.
    pub(crate) fn setting(&self) -> Option<&'static str> {
        self.steps.iter().rev().find_map(|step| match step {
            Step::Key(key) => Some(*key),
            Step::Item(_) => None,
        })
    }
}

/// For settings that came from no file, where a path or a URL was given under no key.
impl From<Invalid> for ConfigError {
    fn from(invalid: Invalid) -> Self {
        match invalid.setting() {
            None | Some("paths" | "url") => Self(invalid.cause),
            Some(key) => Self::at(key, invalid.cause),
        }
    }
}
