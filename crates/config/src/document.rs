//! Reading TOML, and finding the line of a mistake.

use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::ConfigError;
use crate::error::{Invalid, Step};

/// A parsed file that still knows where each value was.
pub(crate) struct Document<'a> {
    file: &'a Path,
    text: &'a str,
    root: Spanned<DeTable<'a>>,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(file: &'a Path, text: &'a str) -> Result<Self, ConfigError> {
        let root = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            ConfigError::at(place(file, text, offset), error.message())
        })?;
        Ok(Self { file, text, root })
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        T::deserialize(Deserializer::from(self.root.clone())).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            self.error(offset, key_around(self.root.get_ref(), offset), &without_value(error.message()))
        })
    }

    /// Gives `invalid` the line of its value, or else of the nearest table that the file does have.
    pub(crate) fn locate(&self, invalid: &Invalid) -> ConfigError {
        let root = Spanned::new(0..0, DeValue::Table(self.root.get_ref().clone()));
        let deepest = invalid.steps.iter().fold(&root, |value, step| {
            let inner = match *step {
                Step::Key(key) => value.get_ref().get(key),
                Step::Item(index) => value.get_ref().get(index),
            };
            inner.unwrap_or(value)
        });
        self.error(deepest.span().start, invalid.setting(), &invalid.cause)
    }

    fn error(&self, offset: usize, key: Option<&str>, cause: &str) -> ConfigError {
        let place = place(self.file, self.text, offset);
        ConfigError::at(key.map_or(place.clone(), |key| format!("{place}: {key}")), cause)
    }
}

fn place(file: &Path, text: &str, offset: usize) -> String {
    let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    format!("{}:{line}", file.display())
}

/// The innermost key whose value covers `offset`.
fn key_around<'t>(table: &'t DeTable<'_>, offset: usize) -> Option<&'t str> {
    table.iter().find_map(|(key, value)| {
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        let inner = items.iter().find_map(|item| key_around(item.get_ref().as_table()?, offset));
        inner.or_else(|| value.span().contains(&offset).then_some(key.get_ref().as_ref()))
    })
}

/// Serde quotes a value of the wrong type, and that may be a secret.
fn without_value(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((_, wanted)) if message.starts_with("invalid type") || message.starts_with("invalid value") => {
            match wanted {
                "u8" => "expected a small whole number, with no quotes".to_owned(),
                "u16" | "u32" | "u64" | "usize" => "expected a whole number, with no quotes".to_owned(),
                "a sequence" => "expected a list, in [brackets]".to_owned(),
                _ if wanted.starts_with("struct ") => "expected a table".to_owned(),
                _ => format!("expected {wanted}"),
            }
        }
        _ => message.replacen("unknown field", "unknown key", 1).replacen("missing field", "missing key", 1),
    }
}
