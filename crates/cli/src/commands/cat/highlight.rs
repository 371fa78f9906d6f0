//! Which parts of an event are shown in colour.

use anyhow::Result;
use fishweir::event::EventId;
use regex::bytes::{Regex, RegexBuilder};

/// The name of a field, in JSON or before `=`, or the name of a level.
const TOKENS: &str = r#"(?i-u)"[\w.@-]{1,64}":|\b[\w.]{1,64}=|\b(?:fatal|panic|emerg|crit(?:ical)?|err(?:or)?|warn(?:ing)?|info|debug|trace)\b"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Plain,
    Name,
    Error,
    Warning,
    Info,
    Debug,
    /// What `--grep` matched, or the event that `--around` names.
    Match,
}

impl Style {
    /// Each begins with a reset, so it does not depend on the style before it.
    pub(super) fn escape_sequence(self) -> &'static [u8] {
        match self {
            Self::Plain => b"\x1b[0m",
            Self::Name => b"\x1b[0;36m",
            Self::Error => b"\x1b[0;1;31m",
            Self::Warning => b"\x1b[0;33m",
            Self::Info => b"\x1b[0;32m",
            Self::Debug => b"\x1b[0;2m",
            Self::Match => b"\x1b[0;7m",
        }
    }

    fn of_token(token: &[u8]) -> Self {
        match token.first().map(u8::to_ascii_lowercase) {
            _ if token.ends_with(b":") || token.ends_with(b"=") => Self::Name,
            Some(b'w') => Self::Warning,
            Some(b'i') => Self::Info,
            Some(b'd' | b't') => Self::Debug,
            _ => Self::Error,
        }
    }
}

pub(super) struct Highlighter {
    tokens: Regex,
    grep: Option<Regex>,
    chosen: Option<EventId>,
    styles: Vec<Style>,
}

impl Highlighter {
    pub(super) fn new(grep: Option<&str>, chosen: Option<EventId>) -> Result<Self> {
        let grep = grep.map(|pattern| RegexBuilder::new(pattern).multi_line(true).build()).transpose()?;
        Ok(Self { tokens: Regex::new(TOKENS)?, grep, chosen, styles: Vec::new() })
    }

    /// The style of each byte of `text`, which shows the event `id`.
    pub(super) fn styles(&mut self, id: EventId, text: &[u8]) -> &[Style] {
        self.styles.clear();
        if self.chosen == Some(id) {
            self.styles.resize(text.len(), Style::Match);
            return &self.styles;
        }
        self.styles.resize(text.len(), Style::Plain);
        for token in self.tokens.find_iter(text) {
            self.styles[token.range()].fill(Style::of_token(token.as_bytes()));
        }
        for found in self.grep.iter().flat_map(|grep| grep.find_iter(text)) {
            self.styles[found.range()].fill(Style::Match);
        }
        &self.styles
    }
}
