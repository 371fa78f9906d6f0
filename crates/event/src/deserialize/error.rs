use std::fmt;

use serde::de::{self, Expected, Unexpected};

/// Why an event's fields do not fit a type. It names the field, and leaves out its value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeserializeError {
    field: Option<String>,
    cause: String,
}

impl DeserializeError {
    /// The field at fault, with dots into JSON, as in `items.0.price`. There is none if the type refuses the event as
    /// a whole.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    pub(super) fn noting(self, note: &str) -> Self {
        Self { cause: format!("{}; {note}", self.cause), ..self }
    }

    /// The same error, as seen from outside the member `name`.
    pub(super) fn within(self, name: impl fmt::Display) -> Self {
        let field = self.field.map_or_else(|| name.to_string(), |inner| format!("{name}.{inner}"));
        Self { field: Some(field), ..self }
    }
}

impl fmt::Display for DeserializeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.field {
            Some(field) => write!(f, "field `{}`: {}", field.escape_debug(), self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for DeserializeError {}

fn kind_of(found: Unexpected<'_>) -> &'static str {
    match found {
        Unexpected::Bool(_) => "a boolean",
        Unexpected::Unsigned(_) | Unexpected::Signed(_) => "an integer",
        Unexpected::Float(_) => "a number",
        Unexpected::Char(_) | Unexpected::Str(_) | Unexpected::Bytes(_) => "text",
        Unexpected::Unit | Unexpected::Option => "null",
        Unexpected::Seq => "an array",
        Unexpected::Map => "an object",
        _ => "another kind of value",
    }
}

impl de::Error for DeserializeError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { field: None, cause: cause.to_string() }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}, but found {}", kind_of(found)))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}, but found {} that does not fit", kind_of(found)))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("expected one of {expected:?}"))
    }

    fn unknown_field(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("it is not among the expected fields {expected:?}"))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom("it is missing").within(field)
    }
}
