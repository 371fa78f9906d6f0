use std::fmt;

/// Why a rule was refused. It never repeats a pattern or a value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[error("rule {}: {}{cause}", rule + 1, key.map(|key| format!("{key}: ")).unwrap_or_default())]
pub struct RuleError {
    /// The rule's place in the list, from 0.
    pub rule: usize,
    /// The key that is wrong, as a config file spells it, unless it is the rule as a whole.
    pub key: Option<&'static str>,
    /// Which item of that key's list is wrong, from 0.
    pub item: Option<usize>,
    /// What is wrong, and what to do.
    pub cause: String,
}

impl RuleError {
    /// The caller that knows the rule's place fills it in.
    pub(crate) fn new(key: &'static str, cause: impl fmt::Display) -> Self {
        Self { rule: 0, key: Some(key), item: None, cause: cause.to_string() }
    }

    pub(crate) fn item(self, item: usize) -> Self {
        Self { item: Some(item), ..self }
    }
}
