use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fmt};

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};
use subtle::ConstantTimeEq;

const LIMIT_BYTES: usize = 16 << 10;

/// A token or a password. It has no `Display`, and its `Debug` shows nothing of it.
#[derive(Clone)]
pub struct Secret(Arc<str>);

/// Why a [`Secret`] could not be read. It never holds any part of the secret.
#[derive(Debug, thiserror::Error)]
#[error("{origin} {cause}")]
pub struct SecretError {
    origin: String,
    cause: String,
}

impl Secret {
    /// The secret `text`, without the white space or byte-order mark that an editor puts around it.
    ///
    /// # Errors
    ///
    /// If it is empty, longer than 16 KiB, or more than one line.
    pub fn new(text: &str) -> Result<Self, SecretError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let cause = match text {
            "" => "is empty",
            _ if text.len() > LIMIT_BYTES => "is longer than 16 KiB",
            _ if text.contains(char::is_control) => "has several lines, or a control character",
            _ => return Ok(Self(text.into())),
        };
        Err(SecretError { origin: "the secret".to_owned(), cause: cause.to_owned() })
    }

    /// Whether `offered` is this secret. The time that it takes depends only on their lengths.
    pub fn matches(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    /// The text, to send to whoever is to check it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.matches(other.0.as_bytes())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Where a [`Secret`] is kept. A configuration file says `{ env = "NAME" }` or `{ file = "PATH" }`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretSource {
    /// In this environment variable.
    Env(String),
    /// In this file.
    File(PathBuf),
}

impl SecretSource {
    /// Reads the secret.
    ///
    /// # Errors
    ///
    /// If it is missing or unreadable, or [`Secret::new`] refuses it.
    pub fn read(&self) -> Result<Secret, SecretError> {
        let (origin, text) = match self {
            Self::Env(name) => {
                let text = env::var(name).map_err(|error| match error {
                    env::VarError::NotPresent => "is not set".to_owned(),
                    env::VarError::NotUnicode(_) => "is not UTF-8".to_owned(),
                });
                // An invalid name is probably the secret itself, pasted by mistake, so do not show it.
                let is_name = !name.starts_with(|it: char| it.is_ascii_digit())
                    && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
                let shown = if is_name { name } else { "that `env` names" };
                (format!("the environment variable {shown}"), text)
            }
            Self::File(path) => {
                let text =
                    File::open(path).and_then(|file| io::read_to_string(file.take(2 * LIMIT_BYTES as u64)));
                let text = text.map_err(|error| format!("cannot be read: {error}"));
                (format!("the file {}", path.display()), text)
            }
        };
        text.and_then(|text| Secret::new(&text).map_err(|error| error.cause))
            .map_err(|cause| SecretError { origin, cause })
    }
}

impl<'de> Deserialize<'de> for SecretSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SourceVisitor)
    }
}

/// It is written by hand because serde's message for a value of the wrong type would quote the secret.
struct SourceVisitor;

const EXPECTED: &str = r#"write { env = "NAME" } or { file = "PATH" }, and keep the secret itself there"#;

impl<'de> de::Visitor<'de> for SourceVisitor {
    type Value = SecretSource;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table with `env` or `file`")
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<SecretSource, E> {
        Err(E::custom(EXPECTED))
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<SecretSource, E> {
        Err(E::custom(EXPECTED))
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<SecretSource, E> {
        Err(E::custom(EXPECTED))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<SecretSource, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Keys {
            env: Option<String>,
            file: Option<PathBuf>,
        }
        match Keys::deserialize(MapAccessDeserializer::new(table))? {
            Keys { env: Some(name), file: None } => Ok(SecretSource::Env(name)),
            Keys { env: None, file: Some(path) } => Ok(SecretSource::File(path)),
            _ => Err(de::Error::custom(EXPECTED)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_an_editor_saves_it_gives_the_bare_secret() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}open-sesame\r\n").unwrap();
        let secret = SecretSource::File(file.path().to_owned()).read().unwrap();
        assert!(secret.matches(b"open-sesame") && !secret.matches(b"open-sesam") && !secret.matches(b""));
    }

    #[test]
    fn errors_name_the_place_and_never_the_secret() {
        let missing = SecretSource::Env("FISHWEIR_TEST_UNSET".into()).read().unwrap_err();
        assert_eq!(missing.to_string(), "the environment variable FISHWEIR_TEST_UNSET is not set");
        let misplaced = SecretSource::Env("open-sesame".into()).read().unwrap_err();
        assert_eq!(misplaced.to_string(), "the environment variable that `env` names is not set");
        assert!(!Secret::new("open\nsesame").unwrap_err().to_string().contains("sesame"));
        let inline = serde_json::from_str::<SecretSource>(r#""open-sesame""#).unwrap_err().to_string();
        assert!(inline.contains("env =") && !inline.contains("sesame"), "{inline}");
    }
}
