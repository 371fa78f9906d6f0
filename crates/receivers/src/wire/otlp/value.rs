//! Writes an attribute's value, or a body, as text or as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use opentelemetry_proto::tonic::common::v1::AnyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use serde::Serialize;

use super::Flaw;

/// Protobuf's decoders stop at 100 messages, and each level of a map is three of them.
const MAX_DEPTH: usize = 32;
pub(super) const UNREADABLE: Flaw = "a value is malformed, is not UTF-8 or is nested over 32 deep";

/// Appends `value`, and returns whether it did so as JSON. What JSON would have as a string is plain text.
pub(super) fn append(value: Option<&AnyValue>, out: &mut Vec<u8>) -> Result<bool, Flaw> {
    match value.and_then(as_text) {
        Some(text) => out.extend_from_slice(text.as_bytes()),
        None => return append_json(value, 0, out).map(|()| true),
    }
    Ok(false)
}

/// JSON has no bytes, and no numbers that are not finite. These are the strings that OpenTelemetry gives for them.
fn as_text(value: &AnyValue) -> Option<std::borrow::Cow<'_, str>> {
    Some(match value.value.as_ref()? {
        Value::StringValue(text) => text.into(),
        Value::BytesValue(bytes) => STANDARD.encode(bytes).into(),
        Value::DoubleValue(number) if number.is_nan() => "NaN".into(),
        Value::DoubleValue(f64::INFINITY) => "Infinity".into(),
        Value::DoubleValue(f64::NEG_INFINITY) => "-Infinity".into(),
        _ => return None,
    })
}

/// `depth` is the number of arrays and maps around the value.
fn append_json(value: Option<&AnyValue>, depth: usize, out: &mut Vec<u8>) -> Result<(), Flaw> {
    if let Some(text) = value.and_then(as_text) {
        return append_scalar(&text, out);
    }
    match value.and_then(|value| value.value.as_ref()) {
        Some(Value::BoolValue(is_true)) => append_scalar(is_true, out),
        Some(Value::IntValue(number)) => append_scalar(number, out),
        // A whole one gets a fraction, so it stays a double.
        Some(Value::DoubleValue(number)) => append_scalar(number, out),
        Some(Value::ArrayValue(_) | Value::KvlistValue(_)) if depth == MAX_DEPTH => Err(UNREADABLE),
        Some(Value::ArrayValue(array)) => {
            append_list(&array.values, *b"[]", out, |item, out| append_json(Some(item), depth + 1, out))
        }
        Some(Value::KvlistValue(map)) => append_list(&map.values, *b"{}", out, |member, out| {
            append_scalar(&member.key, out)?;
            out.push(b':');
            append_json(member.value.as_ref(), depth + 1, out)
        }),
        _ => append_scalar(&(), out),
    }
}

fn append_scalar(scalar: &impl Serialize, out: &mut Vec<u8>) -> Result<(), Flaw> {
    serde_json::to_writer(out, scalar).map_err(|_| UNREADABLE)
}

fn append_list<T>(
    items: &[T],
    [open, close]: [u8; 2],
    out: &mut Vec<u8>,
    append_item: impl Fn(&T, &mut Vec<u8>) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    out.push(open);
    for (index, item) in items.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        append_item(item, out)?;
    }
    out.push(close);
    Ok(())
}
