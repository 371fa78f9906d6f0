//! Values as segments of a path, such as a file's or an object's.

use std::io::Write;

use xxhash_rust::xxh3::xxh3_128;

use crate::Scalar;

const MISSING: &str = "_missing";
const EMPTY: &str = "_empty";
const OVERFLOW: &str = "_overflow";
/// A hash, with `%~` before it and `~` after it.
const HASH_BYTES: usize = 35;
const TAIL_BYTES: usize = 40;

/// Returns `segment`, or if it is over `limit_bytes`, its start and its end with a hash between them. The limit
/// should be at least 40.
pub fn shorten_path_segment(segment: &str, limit_bytes: usize) -> String {
    if segment.len() <= limit_bytes {
        return segment.to_owned();
    }
    // Rounded down, which keeps 140 and 40 bytes for a limit of 220.
    let kept_bytes = limit_bytes.saturating_sub(HASH_BYTES) / 10 * 10;
    let tail_bytes = TAIL_BYTES.min(kept_bytes / 2);
    let head = &segment[..segment.floor_char_boundary(kept_bytes - tail_bytes)];
    let tail = &segment[segment.ceil_char_boundary(segment.len() - tail_bytes)..];
    // No value gives `%~`, so this is no other value's name.
    format!("{head}%~{:032x}~{tail}", xxh3_128(segment.as_bytes()))
}

/// Appends `value` for [`Template::render`](crate::Template::render), so that it stays within one segment and
/// differs from every other value. It never begins with a dot or with `_overflow`. Null is `_missing`, and empty
/// text is `_empty`.
pub fn write_path_segment(value: Scalar<'_>, out: &mut Vec<u8>) {
    match &value {
        Scalar::Null => out.extend_from_slice(MISSING.as_bytes()),
        Scalar::Text(text) if text.is_empty() => out.extend_from_slice(EMPTY.as_bytes()),
        Scalar::Text(text) => escape(text, out),
        Scalar::Json(json) => escape(json, out),
        _ => value.write(out),
    }
}

/// Percent-encodes what a path or a terminal would act on, and what would look like a reserved name.
fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    // Writing to a `Vec` cannot fail.
    let encode = |bytes: &[u8], out: &mut Vec<u8>| bytes.iter().for_each(|it| drop(write!(out, "%{it:02X}")));
    let is_reserved = [MISSING, EMPTY].iter().any(|it| text == it.as_bytes());
    if is_reserved || text.starts_with(b".") || text.starts_with(OVERFLOW.as_bytes()) {
        encode(&text[..1], out);
        text = &text[1..];
    }
    if text.iter().all(|byte| byte.is_ascii() && !needs_escape(char::from(*byte))) {
        return out.extend_from_slice(text);
    }
    for chunk in text.utf8_chunks() {
        for letter in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let bytes = letter.encode_utf8(&mut buffer).as_bytes();
            if needs_escape(letter) { encode(bytes, out) } else { out.extend_from_slice(bytes) }
        }
        encode(chunk.invalid(), out);
    }
}

fn needs_escape(letter: char) -> bool {
    // The ranges are line separators, and characters that change the direction of text.
    letter.is_control()
        || matches!(letter, '/' | '\\' | '%' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
