//! Parsing events into fields.

pub(crate) mod columns;
mod combined;
mod found;
mod groups;
mod json;
mod logfmt;
mod parser;
pub(crate) mod quoted;

use std::borrow::Cow;
use std::ops::AddAssign;

use crate::text::Texts;
use crate::{Batch, Flags, Rules, Span};
pub use columns::ParserState;
use found::Found;
use groups::Groups;
pub use json::Json;
pub use parser::{Parser, ParserError};

/// The most fields that a parser gives one event. An event with more stays unparsed.
const MAX_FIELDS: usize = 4096;

/// What one call of [`FieldParser::parse`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parsed {
    /// Events that it could not read, and flagged [`Flags::UNPARSED`].
    pub unparsed: u64,
    /// Events that its [rules](FieldParser::with_rules) dropped.
    pub filtered: u64,
}

impl AddAssign for Parsed {
    fn add_assign(&mut self, other: Self) {
        self.unparsed += other.unparsed;
        self.filtered += other.filtered;
    }
}

/// Gives events fields. One serves any number of streams, each with its own [`ParserState`].
///
/// An event with more than 4,096 fields, or with JSON nested more than 100 deep, stays unparsed.
///
/// ```
/// use fishweir_event::{Batch, FieldParser, Parser, ParserState, Timestamp};
///
/// let mut batch = Batch::new();
/// batch.push(0, Timestamp::now(), br#"level=warn msg="disk is full""#);
/// FieldParser::new(&Parser::Logfmt)?.parse(&mut ParserState::default(), &mut batch, 0);
/// let event = batch.events().next().unwrap();
/// assert_eq!(event.field("msg").unwrap().text(), "disk is full");
/// # Ok::<(), fishweir_event::ParserError>(())
/// ```
#[derive(Clone, Debug)]
pub struct FieldParser {
    grammar: Grammar,
    rules: Rules,
    /// Where the names that events do not spell out lie, in this call.
    names: Vec<Span>,
    /// Names and unescaped values, before they move to the batch.
    added: Vec<u8>,
    /// Lines that rules dropped, each with the index of the event after it.
    dropped: Vec<(usize, Span)>,
}

#[derive(Clone, Debug)]
enum Grammar {
    Json,
    Logfmt,
    Combined,
    W3c,
    Columns(Vec<String>),
    Regex(Box<Groups>),
}

impl FieldParser {
    /// Checks and compiles `parser`.
    ///
    /// # Errors
    ///
    /// If a column list is empty or too long or repeats a name, or a pattern is invalid or names no group.
    pub fn new(parser: &Parser) -> Result<Self, ParserError> {
        let grammar = match parser {
            Parser::Json => Grammar::Json,
            Parser::Logfmt => Grammar::Logfmt,
            Parser::Combined => Grammar::Combined,
            Parser::W3c => Grammar::W3c,
            Parser::Columns(names) => Grammar::Columns(columns::checked(names)?),
            Parser::Regex(pattern) => Grammar::Regex(Box::new(Groups::new(pattern)?)),
        };
        Ok(Self {
            grammar,
            rules: Rules::default(),
            names: Vec::new(),
            added: Vec::new(),
            dropped: Vec::new(),
        })
    }

    /// Makes [`parse`](Self::parse) apply `rules` first. Prefer this to applying them yourself: a `#Fields`
    /// line that a rule drops then still names the columns.
    #[must_use]
    pub fn with_rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// Whether [`ParserState`] matters to this parser, and so whether [`prime`](Self::prime) does.
    pub fn has_state(&self) -> bool {
        matches!(self.grammar, Grammar::W3c)
    }

    /// Learns from the whole lines of `head`, the first bytes of a stream whose reading starts further on.
    pub fn prime(&self, state: &mut ParserState, head: &[u8]) {
        if self.has_state() {
            let head = String::from_utf8_lossy(head);
            let lines = head.trim_start_matches('\u{feff}').split_inclusive('\n');
            for line in lines.filter(|line| line.ends_with('\n')) {
                state.learn(line);
            }
        }
    }

    /// Gives fields to the events from `first_entry` on, which all belong to the stream of `state`.
    ///
    /// A field that an event already has is kept, and wins over a parsed one of the same name. An event
    /// that does not parse is flagged and counted. Parts of a split event are passed over. The bytes
    /// already in the buffer never change, but it may grow.
    pub fn parse(&mut self, state: &mut ParserState, batch: &mut Batch, first_entry: usize) -> Parsed {
        let has_state = self.has_state();
        let Self { grammar, rules, names, added, dropped } = self;
        dropped.clear();
        let filtered = rules
            .apply_noting(batch, first_entry, |at, span| dropped.extend(has_state.then_some((at, span))));
        let mut parsed = Parsed { unparsed: 0, filtered };

        let Batch { buffer, used, entries, fields, .. } = batch;
        let entries = entries.get_mut(first_entry..).unwrap_or_default();
        let texts = Texts::new(&buffer[..*used], entries);
        let mut dropped = dropped.iter().peekable();
        added.clear();
        names.clear();
        let mut found = Found::new(fields, added, *used);
        for (at, entry) in (first_entry..).zip(entries) {
            while let Some((_, span)) = dropped.next_if(|(next, _)| *next == at) {
                if state.learn(&texts.get(*span)).is_some() {
                    names.clear();
                }
            }
            if entry.flags.contains(Flags::SPLIT) {
                continue;
            }
            let text = texts.get(entry.span);
            if has_state && text.starts_with('#') {
                let Some(usable) = state.learn(&text) else { continue };
                names.clear();
                if usable {
                    continue;
                }
            }
            if names.is_empty() {
                grammar.add_names(state, names, &mut found);
            }
            match &text {
                Cow::Borrowed(text) => found.begin_in_place(text, entry.span.start),
                Cow::Owned(text) => found.begin_copy(text),
            }
            if grammar.read(text.as_bytes(), names, &mut found).is_some() {
                found.give_to(entry);
            } else {
                found.discard();
                entry.flags = entry.flags | Flags::UNPARSED;
                parsed.unparsed += 1;
            }
        }
        for (_, span) in dropped {
            state.learn(&texts.get(*span));
        }
        batch.append(added);
        parsed
    }
}

impl Grammar {
    fn add_names(&self, state: &ParserState, names: &mut Vec<Span>, found: &mut Found<'_>) {
        let add = |name: &str| found.add(name.as_bytes());
        match self {
            Self::Json | Self::Logfmt => {}
            Self::Combined => names.extend(combined::NAMES.into_iter().map(add)),
            Self::W3c => names.extend(state.columns().map(add)),
            Self::Columns(columns) => names.extend(columns.iter().map(String::as_str).map(add)),
            Self::Regex(groups) => names.extend(groups.names().map(add)),
        }
    }

    /// Returns `None` if `text` does not fit the grammar.
    fn read(&mut self, text: &[u8], names: &[Span], found: &mut Found<'_>) -> Option<()> {
        match self {
            Self::Json => json::read(text, found),
            Self::Logfmt => logfmt::read(text, found),
            Self::Combined => combined::read(text, names.try_into().ok()?, found),
            Self::W3c | Self::Columns(_) => columns::read(text, names, found),
            Self::Regex(groups) => groups.read(text, names, found),
        }
    }
}
