//! The wrappers that container runtimes put around each line: CRI, and Docker's `json-file`.

use std::fmt;
use std::ops::Range;

use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};

use crate::Timestamp;
use crate::time::Reader;

/// Runtimes cut lines at 16 KiB, and JSON can take six bytes to spell one.
pub(super) const RECORD_BYTES: usize = 128 << 10;

/// Which of the interleaved sequences of lines in a stream a line belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// Lines with no wrapper.
    Bare,
    Stdout,
    Stderr,
}

impl Lane {
    #[inline]
    fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"stdout" => Some(Self::Stdout),
            b"stderr" => Some(Self::Stderr),
            _ => None,
        }
    }
}

pub(super) struct Wrapper {
    pub(super) lane: Lane,
    pub(super) time: Timestamp,
    /// Whether the line goes on in the lane's next record.
    pub(super) is_partial: bool,
    /// The text inside, as a range of the record. `None` if it had to be unescaped.
    pub(super) text: Option<Range<usize>>,
}

/// Reads one record. Text that has to be unescaped replaces the contents of `unescaped`.
#[inline]
pub(super) fn unwrap(reader: &mut Reader, record: &[u8], unescaped: &mut Vec<u8>) -> Option<Wrapper> {
    if record.starts_with(b"{") { docker(reader, record, unescaped) } else { cri(reader, record) }
}

/// `2026-12-30T10:15:02.5Z stdout F text`. More tags may follow the `F` or `P`, after colons.
#[inline]
fn cri(reader: &mut Reader, record: &[u8]) -> Option<Wrapper> {
    let space = memchr::memchr(b' ', record)?;
    let [name @ .., b' ', tag @ (b'F' | b'P')] = record[space + 1..].first_chunk::<8>()? else { return None };
    let after_tag = space + 9;
    let start = match &record[after_tag..] {
        [] => after_tag,
        [b' ', ..] => after_tag + 1,
        tags @ [b':', ..] => memchr::memchr(b' ', tags).map_or(record.len(), |len| after_tag + len + 1),
        _ => return None,
    };
    let (lane, time) = (Lane::named(name)?, reader.rfc3339(record)?);
    Some(Wrapper { lane, time, is_partial: *tag == b'P', text: Some(start..record.len()) })
}

/// `{"log":"text\n","stream":"stdout","time":"2026-12-30T10:15:02.5Z"}`
fn docker(reader: &mut Reader, record: &[u8], unescaped: &mut Vec<u8>) -> Option<Wrapper> {
    if let Some(wrapper) = plain_docker(reader, record) {
        return Some(wrapper);
    }
    let mut json = serde_json::Deserializer::from_slice(record);
    let (stream, time) = json.deserialize_map(DockerRecord(unescaped)).ok()??;
    json.end().ok()?;
    let (lane, time) = (Lane::named(stream)?, reader.rfc3339(time)?);
    let is_partial = unescaped.pop_if(|last| *last == b'\n').is_none();
    unescaped.pop_if(|last| *last == b'\r' && !is_partial);
    Some(Wrapper { lane, time, is_partial, text: None })
}

/// A record as Docker writes it, whose only escape is its newline, needs no copy.
#[inline]
fn plain_docker(reader: &mut Reader, record: &[u8]) -> Option<Wrapper> {
    let rest = record.strip_prefix(br#"{"log":""#)?;
    let (start, len) = (record.len() - rest.len(), memchr::memchr2(b'"', b'\\', rest)?);
    let (name, rest) = rest[len..].strip_prefix(br#"\n","stream":""#)?.split_first_chunk::<6>()?;
    let time =
        rest.strip_prefix(br#"","time":""#).filter(|time| time.len() <= 40 && time.ends_with(b"\"}"))?;
    let (lane, time) = (Lane::named(name)?, reader.rfc3339(time)?);
    Some(Wrapper { lane, time, is_partial: false, text: Some(start..start + len) })
}

/// Puts a record's `log` in a reused buffer, and gives its `stream` and `time`.
struct DockerRecord<'a>(&'a mut Vec<u8>);

impl<'de> Visitor<'de> for DockerRecord<'_> {
    type Value = Option<(&'de [u8], &'de [u8])>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut log, mut stream, mut time) = (None, None, None);
        while let Some(key) = map.next_key::<&[u8]>()? {
            match key {
                b"log" => log = Some(map.next_value_seed(Unescaped(self.0))?),
                b"stream" => stream = Some(map.next_value()?),
                b"time" => time = Some(map.next_value()?),
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(log.and(stream.zip(time)))
    }
}

/// Copies a JSON string, which need not be UTF-8, over a buffer.
struct Unescaped<'a>(&'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for Unescaped<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_bytes(self)
    }
}

impl Visitor<'_> for Unescaped<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<(), E> {
        bytes.clone_into(self.0);
        Ok(())
    }
}
