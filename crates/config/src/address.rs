//! Telling URLs from paths.

use std::path::Path;

use crate::error::Invalid;

/// What names standard input among sources, and standard output among destinations.
pub(crate) const STANDARD_STREAM: &str = "-";

/// The scheme of `SCHEME://...`, in lower case.
pub(crate) fn scheme(address: &str) -> Option<String> {
    let (scheme, _) = address.trim_start().split_once("://")?;
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter));
    is_scheme.then(|| scheme.to_ascii_lowercase())
}

pub(crate) fn is_url(word: &Path) -> bool {
    scheme(&word.to_string_lossy()).is_some()
}

/// Names the scheme alone, since the rest of a URL may hold a password.
pub(crate) fn not_built(scheme: &str, role: &str, instead: &str) -> Invalid {
    Invalid::new(format!("this build of fishweir has no {scheme}:// {role}; use {instead}"))
}
