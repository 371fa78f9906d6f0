use std::path::Path;
use std::str::FromStr;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::LONG_MATCH_BYTES;

const MIN_HEAD_BYTES: usize = 16;

/// How files are told apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How many bytes the head hash covers: 256 by default, and from 16 to 65,536. A record keeps the
    /// length that it was made with, so changing this repeats nothing.
    pub head_bytes: usize,
    /// Files with different salts never match, so changing it reads them again.
    pub salt: String,
    /// Whether a file's path is part of its salt. A renamed or copied file is then read again.
    pub salt_with_path: bool,
    /// What counts as a change.
    pub check: CheckMethod,
}

impl Default for Settings {
    fn default() -> Self {
        Self { head_bytes: 256, salt: String::new(), salt_with_path: false, check: CheckMethod::Endpoint }
    }
}

impl Settings {
    /// Checks the limits. Unchecked settings are clamped to them.
    ///
    /// # Errors
    ///
    /// If the head length is out of range.
    pub fn validate(&self) -> Result<(), SettingsError> {
        if self.head_len() == self.head_bytes {
            Ok(())
        } else {
            Err(SettingsError::HeadLength(self.head_bytes))
        }
    }

    pub(crate) fn head_len(&self) -> usize {
        self.head_bytes.clamp(MIN_HEAD_BYTES, LONG_MATCH_BYTES as usize)
    }

    pub(crate) fn salt_for(&self, path: &Path) -> u64 {
        let text = if self.salt.is_empty() { 0 } else { xxh3_64(self.salt.as_bytes()) };
        if self.salt_with_path { xxh3_64_with_seed(path.as_os_str().as_encoded_bytes(), text) } else { text }
    }
}

/// What counts as a change to a file that has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckMethod {
    /// Bytes added at the end are read on. Any other change reads the file whole.
    #[default]
    Endpoint,
    /// Any change to the bytes reads the file whole.
    Entire,
    /// Any change to the modification time reads the file whole.
    Modtime,
}

impl FromStr for CheckMethod {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        match text.to_ascii_lowercase().as_str() {
            "endpoint" => Ok(Self::Endpoint),
            "entire" => Ok(Self::Entire),
            "modtime" => Ok(Self::Modtime),
            _ => Err(SettingsError::CheckMethod(text.to_owned())),
        }
    }
}

/// A setting that cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// The head length is out of range.
    #[error("the head length is {0} bytes, but must be from {MIN_HEAD_BYTES} to {LONG_MATCH_BYTES}")]
    HeadLength(usize),
    /// The text names no check method.
    #[error("{0:?} is not a check method: use endpoint, entire or modtime")]
    CheckMethod(String),
}
