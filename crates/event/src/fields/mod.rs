//! Parsing events into fields.

mod builder;
mod cef;
pub(crate) mod columns;
mod combined;
pub(crate) mod csv;
mod groups;
pub(crate) mod json;
mod logfmt;
mod parser;
pub(crate) mod quoted;
mod syslog;

use std::borrow::Cow;

use crate::text::{Texts, lossy};
use crate::time::StampParser;
use crate::{Batch, Flags, Rules, Span};
use builder::FieldBuilder;
pub use columns::ParserState;
use csv::Csv;
use groups::Groups;
pub use json::Json;
pub use parser::{Parser, ParserError};

/// The most fields that a parser gives one event. An event with more stays unparsed.
const MAX_FIELDS: usize = 4096;

/// What one call of [`FieldParser::parse`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parsed {
    /// Events that it could not read, and flagged [`Flags::UNPARSED`].
    pub unparsed: u64,
    /// Events that its [rules](FieldParser::with_rules) dropped.
    pub filtered: u64,
}

/// Parses events into fields. One parser serves any number of streams, each with its own [`ParserState`].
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
    /// The names of the fields, unless the events or the stream's header give them.
    fixed_names: Vec<String>,
    /// Whether the stream's header gives the names.
    has_header: bool,
    /// The buffer spans of the field names that are not in the events' text. Valid during one call.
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
    Columns,
    Regex(Box<Groups>),
    Csv(Csv),
    Syslog(Box<StampParser>),
    Cef,
    Leef,
}

/// What a line is, for a parser that takes its column names from the stream.
enum Line {
    Row,
    /// A comment, a title, an empty row or a repeated header. It does not count as unparsed.
    Ignored,
    /// A header, which has replaced the column names.
    Header {
        is_usable: bool,
    },
}

impl FieldParser {
    /// Checks and compiles `parser`.
    ///
    /// # Errors
    ///
    /// If a column list is empty or too long or repeats a name, or a pattern is invalid or names no group.
    pub fn new(parser: &Parser) -> Result<Self, ParserError> {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        let (grammar, fixed_names) = match parser {
            Parser::Json => (Grammar::Json, Vec::new()),
            Parser::Logfmt => (Grammar::Logfmt, Vec::new()),
            Parser::Combined => (Grammar::Combined, owned(&combined::NAMES)),
            Parser::W3c => (Grammar::Columns, Vec::new()),
            Parser::Columns(names) => (Grammar::Columns, columns::checked(names)?),
            Parser::Regex(text) => Groups::new(text).map(|(it, names)| (Grammar::Regex(it.into()), names))?,
            Parser::Csv => (Grammar::Csv(Csv::new(csv::DELIMITERS)), Vec::new()),
            Parser::Tsv => (Grammar::Csv(Csv::new(b"\t")), Vec::new()),
            Parser::CsvColumns(names) => (Grammar::Csv(Csv::new(csv::DELIMITERS)), columns::checked(names)?),
            Parser::Syslog => (Grammar::Syslog(Box::default()), owned(&syslog::NAMES)),
            Parser::Cef => (Grammar::Cef, owned(&cef::CEF_NAMES)),
            Parser::Leef => (Grammar::Leef, owned(&cef::LEEF_NAMES)),
        };
        let (rules, names, added, dropped) = Default::default();
        Ok(Self { grammar, rules, fixed_names, has_header: *parser == Parser::W3c, names, added, dropped })
    }

    /// Makes [`parse`](Self::parse) apply `rules` first. Prefer this to applying them yourself: a `#Fields`
    /// line that a rule drops then still names the columns.
    #[must_use]
    pub fn with_rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// Lets the parser take a stream's first rows as a CSV header, which separate messages do not have.
    pub(crate) fn for_streams(self) -> Self {
        let has_csv_header = matches!(self.grammar, Grammar::Csv(_)) && self.fixed_names.is_empty();
        Self { has_header: self.has_header || has_csv_header, ..self }
    }

    /// Gives fields to the events from `first_entry` on, which all belong to the stream of `state`.
    ///
    /// A field that an event already has is kept, and wins over a parsed one of the same name. An event
    /// that does not parse is flagged and counted. Parts of a split event are passed over. The bytes
    /// already in the buffer never change, but it may grow.
    pub fn parse(&mut self, state: &mut ParserState, batch: &mut Batch, first_entry: usize) -> Parsed {
        self.parse_bodies(state, batch, first_entry, &[])
    }

    /// Like [`parse`](Self::parse) for syslog messages, where only the body is parsed. `headers` lists, in
    /// order of index, the index of each event that has a header and that header's length.
    ///
    /// The parser must have no [rules](Self::with_rules), which would change the indexes and lengths.
    pub fn parse_bodies(
        &mut self,
        state: &mut ParserState,
        batch: &mut Batch,
        first_entry: usize,
        headers: &[(usize, usize)],
    ) -> Parsed {
        let mut headers = headers.iter().peekable();
        let Self { grammar, rules, fixed_names, has_header, names, added, dropped } = self;
        dropped.clear();
        let filtered = rules.apply_reporting_drops(batch, first_entry, |at, span| {
            dropped.extend(has_header.then_some((at, span)))
        });
        let mut parsed = Parsed { unparsed: 0, filtered };

        let Batch { buffer, used, entries, fields, .. } = batch;
        let entries = entries.get_mut(first_entry..).unwrap_or_default();
        let texts = Texts::new(&buffer[..*used], entries);
        let mut dropped = dropped.iter().peekable();
        added.clear();
        names.clear();
        let mut builder = FieldBuilder::new(fields, added, *used);
        for (at, entry) in (first_entry..).zip(entries) {
            while let Some((_, span)) = dropped.next_if(|(next, _)| *next == at) {
                if let Line::Header { .. } = grammar.learn(state, &texts.get(*span)) {
                    names.clear();
                }
            }
            let header = headers.next_if(|(entry, _)| *entry == at);
            if entry.flags.contains(Flags::SPLIT) {
                continue;
            }
            let text = texts.get(entry.span);
            match if *has_header { grammar.learn(state, &text) } else { Line::Row } {
                Line::Row => {}
                Line::Ignored => continue,
                Line::Header { is_usable } => {
                    names.clear();
                    if is_usable {
                        continue;
                    }
                }
            }
            if names.is_empty() {
                let learned = state.columns().take_while(|_| *has_header);
                let all = fixed_names.iter().map(String::as_str).chain(learned);
                names.extend(all.map(|name| builder.add(name.as_bytes())));
            }
            match &text {
                Cow::Borrowed(text) => builder.begin_in_place(text, entry.span.start),
                Cow::Owned(text) => builder.begin_copy(text),
            }
            let header_len = match (header, &text) {
                (None, _) => 0,
                (Some((_, len)), Cow::Borrowed(_)) => *len,
                (Some((_, len)), Cow::Owned(_)) => {
                    lossy(buffer[entry.span.range()].get(..*len).unwrap_or_default()).len()
                }
            };
            if grammar.read(text.as_bytes(), header_len, state, names, &mut builder).is_some() {
                builder.finish(entry);
            } else {
                builder.discard();
                entry.flags = entry.flags | Flags::UNPARSED;
                parsed.unparsed += 1;
            }
        }
        for (_, span) in dropped {
            grammar.learn(state, &texts.get(*span));
        }
        batch.append(added);
        parsed
    }
}

impl Grammar {
    #[inline]
    fn learn(&mut self, state: &mut ParserState, text: &str) -> Line {
        match self {
            Self::Csv(csv) => csv.learn(state, text),
            _ if text.starts_with('#') => {
                state.learn(text).map_or(Line::Ignored, |is_usable| Line::Header { is_usable })
            }
            _ => Line::Row,
        }
    }

    /// Returns `None` if `text` does not fit the grammar.
    fn read(
        &mut self,
        text: &[u8],
        header_len: usize,
        state: &ParserState,
        names: &[Span],
        builder: &mut FieldBuilder<'_>,
    ) -> Option<()> {
        let body = text.get(header_len..)?;
        match self {
            Self::Json => json::read(body, builder),
            Self::Logfmt => logfmt::read(body, builder),
            Self::Combined => combined::read(body, names.try_into().ok()?, builder),
            Self::Columns => columns::read(body, names, builder),
            // A user's pattern may cover the header too, so try the whole message if the body does not match.
            Self::Regex(groups) => groups
                .read(body, names, builder)
                .or_else(|| (header_len > 0).then(|| groups.read(text, names, builder))?),
            Self::Csv(csv) => csv.read(body, state.delimiter, names, builder),
            Self::Syslog(parser) => syslog::read(parser, text, names, builder),
            Self::Cef => cef::read_cef(text, names, builder),
            Self::Leef => cef::read_leef(text, names, builder),
        }
    }
}
