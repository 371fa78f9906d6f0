//! Writes MessagePack values as JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use json_escape_simd::escape_into;

use super::msgpack::{Input, Item, Value};
use super::record::event_time;

/// `value` must have been read whole, which has checked its depth and its keys.
pub(super) fn write(Value { head, mut contents }: Value<'_>, out: &mut Vec<u8>) {
    write_item(head, &mut contents, out);
}

/// The text of a key, which for a number or a boolean is its JSON.
#[inline]
pub(super) fn name<'a>(key: Item<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if let Item::Text(text) = key {
        return text;
    }
    scratch.clear();
    write_item(key, &mut Input(b""), scratch);
    scratch.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(scratch)
}

fn write_item(item: Item<'_>, rest: &mut Input<'_>, out: &mut Vec<u8>) {
    // Writing to a `Vec` cannot fail. A float that JSON lacks becomes null.
    match item {
        Item::Nil => out.extend_from_slice(b"null"),
        Item::Bool(flag) => _ = serde_json::to_writer(out, &flag),
        Item::Unsigned(number) => _ = serde_json::to_writer(out, &number),
        Item::Signed(number) => _ = serde_json::to_writer(out, &number),
        Item::Single(number) => _ = serde_json::to_writer(out, &number),
        Item::Double(number) => _ = serde_json::to_writer(out, &number),
        Item::Text(text) => write_string(text, out),
        Item::Extension(kind, bytes) => {
            let time = event_time(kind, bytes).map(|time| time.to_string());
            escape_into(time.unwrap_or_else(|| BASE64_STANDARD.encode(bytes)), out);
        }
        Item::Array(len) | Item::Map(len) => {
            let is_map = matches!(item, Item::Map(_));
            out.push(if is_map { b'{' } else { b'[' });
            for index in 0..len {
                out.extend((index > 0).then_some(b','));
                if is_map {
                    write_string(name(rest.item().unwrap_or(Item::Nil), &mut Vec::new()), out);
                    out.push(b':');
                }
                write_item(rest.item().unwrap_or(Item::Nil), rest, out);
            }
            out.push(if is_map { b'}' } else { b']' });
        }
    }
}

#[inline]
fn write_string(text: &[u8], out: &mut Vec<u8>) {
    match str::from_utf8(text) {
        Ok(text) => escape_into(text, out),
        Err(_) => escape_into(String::from_utf8_lossy(text), out),
    }
}
