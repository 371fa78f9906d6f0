//! Reading TOML, and finding the line of a mistake.

mod keys;
mod value;

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(crate) use self::keys::Keys;
pub(crate) use self::value::Value;
use crate::ConfigError;
use crate::error::{Result, Step};

/// Parses `text` and passes it to `read`. An error gets the line of its value, or else that of the nearest
/// table that the file does have.
pub(crate) fn read<T>(
    file: &Path,
    text: &str,
    read: impl FnOnce(Value<'_>) -> Result<T>,
) -> Result<T, ConfigError> {
    let place = |offset| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        format!("{}:{line}", file.display())
    };
    let root = DeTable::parse(text).map_err(|error| {
        ConfigError::at(place(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    let root = Spanned::new(0..0, DeValue::Table(root.into_inner()));
    read(Value(root.get_ref())).map_err(|invalid| {
        let deepest = invalid.path.iter().fold(&root, |value, step| {
            let inner = match step {
                Step::Key(key) => value.get_ref().get(key),
                Step::Index(index) => value.get_ref().get(index),
            };
            inner.unwrap_or(value)
        });
        let label = invalid.label.as_ref().map(|key| format!(": {key}")).unwrap_or_default();
        ConfigError::at(place(deepest.span().start) + &label, invalid)
    })
}
