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

pub(crate) type Result<T, E = Invalid> = std::result::Result<T, E>;

/// A bad value and its path in the file. Each caller adds its own key as the error passes up, so only the
/// top level has to know about lines.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Invalid {
    pub(crate) path: Vec<Step>,
    /// The key that is shown before the cause.
    pub(crate) label: Option<String>,
    cause_names_key: bool,
    cause: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

impl Invalid {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        // The error of a regular expression quotes the pattern, which may hold a secret, before its last line.
        let cause = match cause.rsplit_once("\nerror: ") {
            Some((_, last)) => format!("this is not a regular expression: {last}"),
            None => cause,
        };
        Self { path: Vec::new(), label: None, cause_names_key: false, cause }
    }

    /// An error in `key` whose message already names that key, so that no label is put before it.
    pub(crate) fn naming(key: &str, cause: impl fmt::Display) -> Self {
        Self::new(cause).named_in_cause(key)
    }

    pub(crate) fn named_in_cause(self, key: &str) -> Self {
        Self { cause_names_key: true, ..self }.key(key)
    }

    pub(crate) fn missing_feature(feature: &str) -> Self {
        Self::new(format!(
            "this build of fishweir lacks the cargo feature `{feature}`: build it with `--features {feature}`"
        ))
    }

    /// Places the error in the value of `key`. The innermost key becomes the label.
    pub(crate) fn key(mut self, key: &str) -> Self {
        if self.label.is_none() && !self.cause_names_key {
            self.label = Some(key.to_owned());
        }
        self.line_of(key)
    }

    /// Places the error on the line of `key`, and leaves the label to the key around it.
    pub(crate) fn line_of(mut self, key: &str) -> Self {
        self.path.insert(0, Step::Key(key.to_owned()));
        self
    }

    /// Places the error in one item of a list.
    pub(crate) fn index(mut self, index: usize) -> Self {
        self.path.insert(0, Step::Index(index));
        self
    }

    /// Places the error in one item of the list `key`.
    pub(crate) fn item(self, key: &str, index: usize) -> Self {
        self.index(index).key(key)
    }
}

/// Fails at `key` unless `is_valid`.
pub(crate) fn ensure(is_valid: bool, key: &str, cause: &str) -> Result<()> {
    if is_valid { Ok(()) } else { Err(Invalid::new(cause).key(key)) }
}

/// Checks each item of the list `key`, given the items before it.
pub(crate) fn check_each<T>(key: &str, items: &[T], check: impl Fn(&T, &[T]) -> Result<()>) -> Result<()> {
    let mut numbered = items.iter().enumerate();
    numbered.try_for_each(|(index, item)| check(item, &items[..index]).map_err(|it| it.item(key, index)))
}

/// For errors that have no line. A path or a URL may have come from the command line, where it has no key.
impl From<Invalid> for ConfigError {
    fn from(invalid: Invalid) -> Self {
        match invalid.label.as_deref() {
            None | Some("paths" | "url") => Self(invalid.cause),
            Some(key) => Self::at(key, invalid.cause),
        }
    }
}
