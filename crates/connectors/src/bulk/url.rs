//! Puts text into a request's path or query.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `text` as one segment of a path, or as one parameter's value.
pub(crate) fn escaped(text: &[u8]) -> impl Display + Iterator<Item = &str> {
    percent_encode(text, RESERVED)
}

/// `path` as `/a/b`, to which more segments can be added. It is empty if `path` has none.
pub(crate) fn path_prefix(path: &str) -> String {
    path.split('/').filter(|it| !it.is_empty()).map(|it| format!("/{}", escaped(it.as_bytes()))).collect()
}
