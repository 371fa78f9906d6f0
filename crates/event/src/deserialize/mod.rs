//! Reading an event's fields into a type of the embedder's.

mod error;
mod value;

use std::collections::HashSet;

use serde::Deserialize;

use crate::{Event, Flags, Value};
pub use error::DeserializeError;
use value::Item;

/// Up to this many names, comparing each pair is quicker than hashing them.
const FEW_NAMES: usize = 32;

impl<'a> Event<'a> {
    /// Reads its fields, with those of its [`Metadata`](crate::Metadata), as the members of a `T`.
    ///
    /// Parsers such as CSV and logfmt give only text, so text is read as the number or boolean that `T` asks for, and
    /// empty text as `None`. A JSON number or boolean can be read as a string. With `#[serde(flatten)]`, `untagged`
    /// and `tag`, serde does not say what it wants, so text stays text.
    ///
    /// ```
    /// use fishweir_event::{Batch, FieldParser, Parser, ParserState, Timestamp};
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Request<'a> {
    ///     path: &'a str,
    ///     status: u16,
    /// }
    ///
    /// let mut batch = Batch::new();
    /// batch.push(0, Timestamp::now(), b"path=/cart status=503");
    /// FieldParser::new(&Parser::Logfmt)?.parse(&mut ParserState::default(), &mut batch, 0);
    /// let request: Request<'_> = batch.events().next().unwrap().deserialize()?;
    /// assert_eq!((request.path, request.status), ("/cart", 503));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a field is missing or does not fit. A `&str` cannot hold invalid UTF-8, or a string with escapes inside
    /// nested JSON: use `Cow<str>` or `String` for those.
    pub fn deserialize<T: Deserialize<'a>>(&self) -> Result<T, DeserializeError> {
        let members = self.visible_fields().into_iter().map(|(name, value)| (name.into(), value.into()));
        T::deserialize(Item::Members(members.collect())).map_err(|error| match self.fields().next() {
            _ if self.flags().contains(Flags::UNPARSED) => {
                error.noting("the parser could not read the event")
            }
            None if error.field().is_some() => {
                error.noting("the event has no fields, so its source may need a parser")
            }
            _ => error,
        })
    }

    /// For each name, the value that [`field`](Self::field) gives.
    pub(crate) fn visible_fields(&self) -> Vec<(&'a [u8], Value<'a>)> {
        let shared = self.metadata().fields.iter().rev();
        let shared = shared.map(|(name, value)| (name.as_bytes(), Value::Text(value.as_bytes())));
        let mut fields = self.fields().chain(shared).collect();
        keep_last(&mut fields);
        fields
    }
}

/// Of several members with one name, keeps the last.
fn keep_last<N: AsRef<[u8]>, V>(members: &mut Vec<(N, V)>) {
    let names = members.iter().map(|(name, _)| name.as_ref());
    let has_repeat = |(at, name)| names.clone().take(at).any(|earlier| earlier == name);
    if members.len() <= FEW_NAMES && !names.clone().enumerate().any(has_repeat) {
        return;
    }
    let mut seen = HashSet::with_capacity(members.len());
    let mut is_last: Vec<_> = names.rev().map(|name| seen.insert(name)).collect();
    members.retain(|_| is_last.pop() == Some(true));
}
