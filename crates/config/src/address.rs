//! The parts that URLs and addresses have in common.

use std::path::Path;

use crate::error::{Invalid, Result};

/// Names standard input among sources, and standard output among destinations.
pub(crate) const STANDARD_STREAM: &str = "-";

/// The scheme of `SCHEME://...`, in lower case.
pub(crate) fn scheme(address: &str) -> Option<String> {
    let (scheme, _) = address.trim_start().split_once("://")?;
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter));
    is_scheme.then(|| scheme.to_ascii_lowercase())
}

/// What follows `SCHEME://`.
pub(crate) fn after_scheme(url: &str) -> &str {
    url.trim().split_once("://").map_or("", |(_, rest)| rest)
}

pub(crate) fn has_tls(url: &str) -> bool {
    scheme(url).is_some_and(|scheme| scheme.ends_with("+tls") || scheme == "https")
}

pub(crate) fn is_url(word: &Path) -> bool {
    scheme(&word.to_string_lossy()).is_some()
}

/// Splits `HOST` or `HOST:PORT`. An IPv6 address keeps its brackets.
pub(crate) fn host_and_port(address: &str) -> Result<(&str, Option<u16>)> {
    match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => {
            let port = port.parse().map_err(|_| Invalid::new("the port is not a number from 1 to 65535"))?;
            Ok((host, Some(port)))
        }
        None => Ok((address, None)),
    }
}
