//! Values as people type them.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use fishweir_event::Redaction;
use fishweir_governor::Bytes;
use fishweir_net::{SecretSource, Tls};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer};

use crate::document::Keys;

/// A text that is not a value of the kind wanted. The message says what is expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ValueError(pub(crate) &'static str);

const NOT_A_DURATION: ValueError =
    ValueError("expected a duration with its unit, such as 500ms, 90s, 1h 30m or 7d");

/// Reads a duration such as `90s`, `1h 30m` or `7 Days`, in any letter case.
///
/// # Errors
///
/// If it has no unit, or the unit `M`, which could be minutes or months.
pub fn parse_duration(text: &str) -> Result<Duration, ValueError> {
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err(ValueError("`M` could be minutes or months: write `min` or `months`"));
    }
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|_| NOT_A_DURATION)
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    // Zero needs no unit, and so no quotes.
    let text = Scalar::deserialize(from).map_err(|_| de::Error::custom(NOT_A_DURATION))?.into_text();
    parse_duration(&text).map(Some).map_err(de::Error::custom)
}

/// Reads a string with the type's `FromStr`.
pub(crate) fn parsed<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    String::deserialize(from)?.trim().parse().map(Some).map_err(de::Error::custom)
}

/// Like [`parsed`], for a value that may also be written as a number.
pub(crate) fn parsed_scalar<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    parsed(Scalar::deserialize(from)?.into_text().into_deserializer())
}

/// Reads a list, or one item with no brackets around it.
pub(crate) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    struct OneOrMany<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_str<E: de::Error>(self, one: &str) -> Result<Vec<T>, E> {
            T::deserialize(one.into_deserializer()).map(|one| vec![one])
        }

        fn visit_map<A: de::MapAccess<'de>>(self, one: A) -> Result<Vec<T>, A::Error> {
            T::deserialize(MapAccessDeserializer::new(one)).map(|one| vec![one])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, many: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(many))
        }
    }

    from.deserialize_any(OneOrMany(PhantomData))
}

/// A setting that is either a string or a table. Unlike an untagged enum, it keeps the table's own
/// errors and their lines.
#[derive(Clone, PartialEq)]
pub(crate) enum TextOr<T> {
    Text(String),
    Table(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Either<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a table")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<TextOr<T>, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<TextOr<T>, A::Error> {
                T::deserialize(MapAccessDeserializer::new(table)).map(TextOr::Table)
            }
        }

        from.deserialize_any(Either(PhantomData))
    }
}

/// Reads a list of patterns, each alone or in a table with its replacement.
pub(crate) fn redactions<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Redaction>, D::Error> {
    let rule = |rule| match rule {
        TextOr::Text(pattern) => Redaction::new(pattern),
        TextOr::Table(rule) => rule,
    };
    Ok(list(from)?.into_iter().map(rule).collect())
}

#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "expected a string: put the value in quotes")]
enum Scalar {
    Text(String),
    Number(i64),
    Flag(bool),
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

/// Reads a table whose values are strings, whole numbers or booleans, all as text.
pub(crate) fn text_table<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let table = BTreeMap::<String, Scalar>::deserialize(from)?;
    Ok(table.into_iter().map(|(name, value)| (name, value.into_text())).collect())
}

/// Joins `path` to `folder`. A leading `~` is expanded, because no shell has seen the path.
pub(crate) fn resolve(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

pub(crate) fn resolve_each<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a mut Option<PathBuf>>) {
    paths.into_iter().flatten().for_each(|path| *path = resolve(folder, path));
}

pub(crate) fn resolve_secret(folder: &Path, source: SecretSource) -> SecretSource {
    match source {
        SecretSource::File(path) => SecretSource::File(resolve(folder, &path)),
        other => other,
    }
}

/// Takes the `tls` table, with its paths resolved.
pub(crate) fn tls(keys: &mut Keys<'_>) -> Option<Tls> {
    let mut tls: Tls = keys.get("tls", Option::deserialize)?;
    resolve_each(keys.folder, [&mut tls.cert, &mut tls.key, &mut tls.ca]);
    Some(tls)
}

pub(crate) fn size(bytes: Bytes) -> usize {
    usize::try_from(bytes.0).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them_and_never_guessed() {
        for text in ["90m", "1h 30m", "1H30MIN", " 1.5 Hours ", "5400s"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_mins(90)), "{text}");
        }
        for text in ["", "90", "5M", "-1h", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
