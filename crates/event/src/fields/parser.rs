use std::fmt;
use std::str::FromStr;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::MAX_FIELDS;

/// How a source's events are parsed into fields.
///
/// In a configuration file it is a name in any letter case, `{ columns = [..] }`, `{ csv = [..] }` or
/// `{ regex = ".." }`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Parser {
    /// A JSON object. Each member is a field, and nested values stay JSON.
    Json,
    /// Pairs such as `level=warn msg="disk is full"`.
    Logfmt,
    /// The combined or the common access log of Apache and nginx.
    Combined,
    /// The W3C extended log: values between spaces or tabs, named by the last `#Fields` line.
    W3c,
    /// Values between spaces or tabs, with these names.
    Columns(Vec<String>),
    /// A regular expression, whose named groups are the fields.
    Regex(String),
    /// Values separated by commas, semicolons, tabs or `|`, named by the stream's header row.
    Csv,
    /// Like [`Csv`](Self::Csv), with tabs as the only delimiter.
    Tsv,
    /// Like [`Csv`](Self::Csv), with these names and no header row.
    #[serde(rename = "csv")]
    CsvColumns(Vec<String>),
    /// Syslog lines, as in `auth.log`.
    Syslog,
    /// The Common Event Format.
    Cef,
    /// The Log Event Extended Format.
    Leef,
}

/// Why a [`Parser`] was refused.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ParserError {
    /// The name is not that of a parser.
    #[error(
        "unknown parser {0:?}: use json, logfmt, combined, w3c, csv, tsv, syslog, cef, leef, a list of columns or a regex"
    )]
    Unknown(String),
    /// The pattern is invalid or too large.
    #[error("the parser's pattern: {0}")]
    Pattern(String),
    /// The pattern would give no fields.
    #[error("the parser's pattern has no named group: write (?<name>...) around each field")]
    NoNamedGroup,
    /// There are no columns, or too many.
    #[error("the parser has {0} columns: give it 1 to {MAX_FIELDS}")]
    ColumnCount(usize),
    /// A column has no name, or that of another.
    #[error("the parser's column {0} needs a name that no other column has")]
    ColumnName(usize),
}

/// Reads the name, in any letter case, of a parser that takes no settings.
impl FromStr for Parser {
    type Err = ParserError;

    fn from_str(name: &str) -> Result<Self, ParserError> {
        match name.trim().to_ascii_lowercase().as_str() {
            "json" => Ok(Self::Json),
            "logfmt" => Ok(Self::Logfmt),
            "combined" | "common" => Ok(Self::Combined),
            "w3c" => Ok(Self::W3c),
            "csv" => Ok(Self::Csv),
            "tsv" => Ok(Self::Tsv),
            "syslog" => Ok(Self::Syslog),
            "cef" => Ok(Self::Cef),
            "leef" => Ok(Self::Leef),
            _ => Err(ParserError::Unknown(name.to_owned())),
        }
    }
}

impl<'de> Deserialize<'de> for Parser {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NameOrTable)
    }
}

struct NameOrTable;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    columns: Option<Vec<String>>,
    csv: Option<Vec<String>>,
    regex: Option<String>,
}

impl<'de> de::Visitor<'de> for NameOrTable {
    type Value = Parser;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a parser's name, or a table with `columns`, `csv` or `regex`")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Parser, E> {
        name.parse().map_err(E::custom)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Parser, A::Error> {
        match Table::deserialize(MapAccessDeserializer::new(table))? {
            Table { columns: Some(names), csv: None, regex: None } => Ok(Parser::Columns(names)),
            Table { columns: None, csv: Some(names), regex: None } => Ok(Parser::CsvColumns(names)),
            Table { columns: None, csv: None, regex: Some(pattern) } => Ok(Parser::Regex(pattern)),
            _ => Err(de::Error::custom("give the parser one of `columns`, `csv` and `regex`")),
        }
    }
}
