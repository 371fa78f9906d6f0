//! The position of a tail, as its user saves it. The layouts here are stored formats.
//!
//! A whole cursor is [`MAGIC`], [`FORMAT_VERSION`], the number of entries, and each entry after its length. The
//! numbers are 32-bit and little-endian. An entry is [`FORMAT_VERSION`], an encoded [`Entry`], and a checksum of both.

use std::collections::BTreeMap;
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fishweir_event::codec::{self, CodecError};
use fishweir_event::source::Start;
use fishweir_event::{Changes, Checkpoint, StreamId};
use fishweir_offsets::{Holder, Row};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8] = b"fishweir tail";
const FORMAT_VERSION: u8 = 1;

/// How far a [`Tail`](super::Tail) has read, and how it recognises its files. The default has read nothing.
///
/// It is a set of entries: one for each file, of about 200 bytes and the file's path twice, and one for each pattern.
/// Save all of it, with [`to_bytes`](Self::to_bytes) or serde, or only the entries that each batch has
/// [changed](super::TailBatch::cursor_changes). Later releases read what this one saves.
///
/// With serde it is one value: a Base64 string in formats such as JSON, and bytes in binary ones.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Cursor {
    /// Encoded, so that saving them all is only a copy.
    entries: BTreeMap<i64, Box<[u8]>>,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Stream(Box<SavedStream>),
    /// One of [`Changes::cursors`].
    Value {
        key: String,
        value: Vec<u8>,
    },
}

/// A [`Checkpoint`], in a layout that does not change when [`Row`] does.
#[derive(Serialize, Deserialize)]
struct SavedStream {
    id: u64,
    /// The node, the sourcetype, the index and the host.
    labels: [String; 4],
    file: String,
    holder: String,
    status: String,
    offset: u64,
    size: u64,
    records: u64,
    updated_ns: i64,
    error: Option<String>,
    state: Vec<u8>,
}

impl SavedStream {
    fn new(Checkpoint { stream, row, state, .. }: Checkpoint) -> Self {
        Self {
            id: stream.0,
            labels: [&row.node, &row.kind, &row.index, &row.host].map(ToString::to_string),
            file: row.file.to_string(),
            holder: row.holder.as_str().into(),
            status: row.status.as_str().into(),
            offset: row.offset,
            size: row.size,
            records: row.records,
            updated_ns: row.updated_ns,
            error: row.error,
            state,
        }
    }

    fn into_checkpoint(self) -> io::Result<Checkpoint> {
        let Self { labels: [node, kind, index, host], offset, size, records, error, state, .. } = self;
        let holder = Holder::ALL.into_iter().find(|holder| holder.as_str() == self.holder);
        let holder = holder.ok_or_else(|| damaged("an entry has an unknown kind of file"))?;
        let status = self.status.parse().map_err(damaged)?;
        let (index, host) = (index.into(), host.into());
        let new = Row::new(node, kind, self.file, status, self.updated_ns);
        let row = Row { index, host, holder, offset, size, records, error, ..new };
        Ok(Checkpoint { stream: StreamId(self.id), range: offset..offset, row, state })
    }
}

impl Entry {
    fn key(&self) -> i64 {
        match self {
            Self::Stream(stream) => stream.id.cast_signed(),
            Self::Value { key, .. } => key_of_value(key),
        }
    }

    fn encode(&self) -> io::Result<Box<[u8]>> {
        let mut bytes = codec::encode_versioned(FORMAT_VERSION, self).map_err(io::Error::other)?;
        bytes.extend(checksum(&bytes));
        Ok(bytes.into())
    }

    fn decode(bytes: &[u8]) -> io::Result<Self> {
        match bytes.split_last_chunk() {
            Some((body, saved)) if *saved == checksum(body) => {
                codec::decode_versioned(FORMAT_VERSION, body).map_err(refused)
            }
            _ => Err(damaged("an entry does not match its checksum")),
        }
    }
}

/// A hash, as a stream's id is, because a database may limit the length of a key.
fn key_of_value(key: &str) -> i64 {
    xxh3_64(key.as_bytes()).cast_signed()
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxh3_64(bytes) as u32).to_le_bytes()
}

fn damaged(cause: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the cursor is damaged: {cause}"))
}

fn refused(error: CodecError) -> io::Error {
    match error {
        CodecError::Later(_) => io::Error::new(io::ErrorKind::Unsupported, format!("the cursor: {error}")),
        CodecError::Invalid(cause) => damaged(cause),
    }
}

/// Takes a number from the start of `bytes`.
fn take_number(bytes: &mut &[u8]) -> io::Result<usize> {
    let (number, rest) = bytes.split_first_chunk().ok_or_else(|| damaged("it ends early"))?;
    *bytes = rest;
    Ok(u32::from_le_bytes(*number) as usize)
}

impl Cursor {
    /// All of it, for [`from_bytes`](Self::from_bytes).
    pub fn to_bytes(&self) -> Vec<u8> {
        let number = |number: usize| (number as u32).to_le_bytes();
        let mut bytes = [MAGIC, &[FORMAT_VERSION], &number(self.entries.len())].concat();
        bytes.reserve(self.entries.values().map(|entry| size_of::<u32>() + entry.len()).sum());
        for entry in self.entries.values() {
            bytes.extend(number(entry.len()));
            bytes.extend_from_slice(entry);
        }
        bytes
    }

    /// Restores what [`to_bytes`](Self::to_bytes) gave.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::InvalidData`] if the bytes are damaged, cut short or empty, and
    /// [`io::ErrorKind::Unsupported`] if a later release saved them.
    pub fn from_bytes(bytes: impl AsRef<[u8]>) -> io::Result<Self> {
        let rest =
            bytes.as_ref().strip_prefix(MAGIC).ok_or_else(|| damaged("it does not begin as one does"))?;
        codec::refuse_later(FORMAT_VERSION, rest).map_err(refused)?;
        let mut rest = rest.strip_prefix(&[FORMAT_VERSION]).ok_or_else(|| damaged("it has no version"))?;
        let mut entries = Vec::new();
        for _ in 0..take_number(&mut rest)? {
            let len = take_number(&mut rest)?;
            entries.push(rest.split_off(..len).ok_or_else(|| damaged("it ends early"))?);
        }
        if rest.is_empty() { Self::from_entries(entries) } else { Err(damaged("bytes follow its end")) }
    }

    /// Each entry's key and value. The key only says which earlier value a later one replaces.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (i64, &[u8])> {
        self.entries.iter().map(|(key, value)| (*key, &**value))
    }

    /// Restores a cursor from the values of all its entries, in any order. With none it is the default.
    ///
    /// # Errors
    ///
    /// As for [`from_bytes`](Self::from_bytes), or if two values have one key.
    pub fn from_entries(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<Self> {
        let mut entries = BTreeMap::new();
        for value in values {
            if entries.insert(Entry::decode(value.as_ref())?.key(), value.as_ref().into()).is_some() {
                return Err(damaged("two entries have one key; a new value has to replace the old"));
            }
        }
        Ok(Self { entries })
    }

    /// The offset and status of each file, in the order of their paths.
    pub fn offsets(&self) -> Vec<Row> {
        let row = |bytes| match Entry::decode(bytes).ok()? {
            Entry::Stream(stream) => Some(stream.into_checkpoint().ok()?.row),
            Entry::Value { .. } => None,
        };
        let mut rows: Vec<_> = self.entries().filter_map(|(_, bytes)| row(bytes)).collect();
        rows.sort_by(|a, b| (&a.file, a.updated_ns).cmp(&(&b.file, b.updated_ns)));
        rows
    }

    pub(super) fn get(&self, key: i64) -> Option<&[u8]> {
        self.entries.get(&key).map(|value| &**value)
    }

    /// Gives `start` what a pipeline would have loaded from its state.
    pub(super) fn restore(&self, start: &mut Start) -> io::Result<()> {
        for bytes in self.entries.values() {
            match Entry::decode(bytes)? {
                Entry::Stream(stream) => start.checkpoints.push(stream.into_checkpoint()?),
                Entry::Value { key, value } => start.cursors.push((key, value)),
            }
        }
        Ok(())
    }

    /// Takes in what a pipeline would commit of `changes`, and returns the keys that changed, each once.
    pub(super) fn apply(&mut self, changes: &mut Changes) -> io::Result<Vec<i64>> {
        let saved = changes.checkpoints.drain(..).map(|it| Entry::Stream(SavedStream::new(it).into()));
        let saved = saved.map(|entry| (entry.key(), Some(entry)));
        let forgotten = changes.forgotten.drain(..).map(|id| (id.0.cast_signed(), None));
        let values = changes.cursors.drain(..);
        let values =
            values.map(|(key, value)| (key_of_value(&key), value.map(|value| Entry::Value { key, value })));
        let mut changed = Vec::new();
        for (key, entry) in saved.chain(forgotten).chain(values) {
            let bytes = entry.map(|entry| entry.encode()).transpose()?;
            if self.get(key) != bytes.as_deref() {
                changed.push(key);
                match bytes {
                    Some(bytes) => self.entries.insert(key, bytes),
                    None => self.entries.remove(&key),
                };
            }
        }
        changed.sort_unstable();
        changed.dedup();
        Ok(changed)
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor").field("offsets", &self.offsets()).finish_non_exhaustive()
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&BASE64.encode(self.to_bytes()))
        } else {
            serializer.serialize_bytes(&self.to_bytes())
        }
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_string(CursorVisitor)
        } else {
            deserializer.deserialize_byte_buf(CursorVisitor)
        }
    }
}

struct CursorVisitor;

impl de::Visitor<'_> for CursorVisitor {
    type Value = Cursor;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a tail's cursor")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Cursor, E> {
        self.visit_bytes(&BASE64.decode(text).map_err(|error| E::custom(damaged(error)))?)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Cursor, E> {
        Cursor::from_bytes(bytes).map_err(E::custom)
    }
}
