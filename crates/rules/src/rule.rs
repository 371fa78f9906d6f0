use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use fishweir_conditions::{Condition, Template};
use fishweir_event::{Parser, Redaction};
use serde::{Deserialize, Deserializer, de};

/// Which events to change, and how. The steps run in the order of the fields here.
///
/// Fields and labels are named as in a condition: dots reach into JSON, and `fields.host` is the field that the
/// label hides. Later releases may add fields, so end a literal with `..Rule::default()`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// What it is shown as: by default `rule 1`, `rule 2` and so on. Its saved counts stay with a name given here.
    pub name: Option<String>,
    /// The inputs that it is for. With none, it is for all.
    pub sources: Vec<String>,
    /// The events that it is for, tested before any of its steps. A config file spells this `where`.
    #[serde(rename = "where")]
    pub condition: Option<Condition>,
    /// Parses the message, or the field in `from`. The new fields win over the event's own of the same name.
    pub parse: Option<Parser>,
    /// The field that `parse` reads.
    pub from: Option<String>,
    /// Adds the columns of a CSV file's row.
    pub lookup: Option<Lookup>,
    /// Each field's new name. The text stays as it is.
    pub rename: BTreeMap<String, String>,
    /// What to convert each field to. A value that does not convert is kept and counted.
    pub types: BTreeMap<String, FieldType>,
    /// New values for fields, labels, `time` or `message`. Each template sees the event as it was before them all.
    pub set: BTreeMap<String, SetValue>,
    /// Fields to remove. Their values also leave the text, and the copies that `set` made.
    pub remove: Vec<String>,
    /// What to replace in the message, in every field, and in labels that a rule copied from them.
    #[serde(deserialize_with = "redactions")]
    pub redact: Vec<Redaction>,
    /// Keeps one event in this many, by a hash of its id. An event gets the same answer whenever it is read.
    pub sample: Option<u64>,
    /// The field that `sample` hashes instead, so that events with the same value are kept or dropped together.
    pub sample_by: Option<String>,
    /// Drops the events.
    pub drop: bool,
}

/// Leaves out the values and patterns, which may hold secrets.
impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule")
            .field("name", &self.name)
            .field("sources", &self.sources)
            .finish_non_exhaustive()
    }
}

fn redactions<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Redaction>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a pattern, or a table with `pattern` and `replacement`")]
    enum Written {
        Pattern(String),
        Table(Redaction),
    }
    let redaction = |written| match written {
        Written::Pattern(pattern) => Redaction::new(pattern),
        Written::Table(redaction) => redaction,
    };
    Ok(Vec::deserialize(from)?.into_iter().map(redaction).collect())
}

/// A CSV file whose rows add fields and labels to events. It is read when the [`RuleSet`](crate::RuleSet) is made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    /// The file, of up to 64 MiB. Its header row names the fields or labels.
    pub file: PathBuf,
    /// The field or label whose value picks the row.
    pub key: String,
    /// The column that has those values, if it is not named as `key` is.
    #[serde(default)]
    pub column: Option<String>,
}

/// What a field can be converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FieldType {
    /// A whole number of 64 bits.
    #[serde(alias = "int")]
    Integer,
    /// Any finite number.
    #[serde(alias = "number", alias = "real")]
    Float,
    /// From `true`, `yes`, `on` or `1` and their opposites, in any letter case.
    #[serde(alias = "bool")]
    Boolean,
    /// Text.
    #[serde(alias = "text")]
    String,
}

/// A value for [`Rule::set`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SetValue {
    /// Text such as `{host}-{dc}`. A field alone, such as `{status}`, keeps its type.
    Template(Template),
    /// A whole number.
    Integer(i64),
    /// Any other finite number.
    Float(f64),
    /// `true` or `false`.
    Boolean(bool),
}

impl From<Template> for SetValue {
    fn from(template: Template) -> Self {
        Self::Template(template)
    }
}

impl<'de> Deserialize<'de> for SetValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(SetValueVisitor)
    }
}

struct SetValueVisitor;

impl de::Visitor<'_> for SetValueVisitor {
    type Value = SetValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a number or a boolean")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<SetValue, E> {
        text.parse().map(SetValue::Template).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<SetValue, E> {
        Ok(SetValue::Integer(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<SetValue, E> {
        number
            .try_into()
            .map(SetValue::Integer)
            .map_err(|_| E::custom("the number is too large: put it in quotes"))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<SetValue, E> {
        Ok(SetValue::Float(number))
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<SetValue, E> {
        Ok(SetValue::Boolean(flag))
    }
}
