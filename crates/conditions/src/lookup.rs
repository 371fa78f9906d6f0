//! Finds a field by a path with dots.
//!
//! A dot either reaches into JSON or is part of a name. At each level the longest name that leads to a value
//! wins, and of several with one name, the last.

use fishweir_event::{Event, Json, Value};

use crate::{Scalar, buffers};

/// A field whose name has no dots.
#[inline]
pub(crate) fn plain_field<'a>(event: &Event<'a>, name: &[u8]) -> Option<Scalar<'a>> {
    let mut found = None;
    for (key, value) in event.fields() {
        // The first byte settles most names of equal length without a call to `memcmp`.
        if key.len() == name.len() && key.first() == name.first() && key == name {
            found = Some(value);
        }
    }
    found.map(Scalar::from)
}

pub(crate) fn dotted_field<'a>(event: &Event<'a>, path: &[u8]) -> Option<Scalar<'a>> {
    find(path, |search| event.fields().for_each(|(key, value)| search.offer(key, value)))
}

/// The best of the names offered so far.
struct Search<'p, 'a> {
    path: &'p [u8],
    max_len: usize,
    best: Option<(usize, Value<'a>)>,
    candidates: usize,
}

impl<'a> Search<'_, 'a> {
    #[inline]
    fn offer(&mut self, key: &[u8], value: Value<'a>) {
        let ends_at_dot =
            key.len() <= self.max_len && self.path.get(key.len()).is_none_or(|next| *next == b'.');
        if ends_at_dot && self.path.starts_with(key) {
            self.candidates += 1;
            if self.best.is_none_or(|(len, _)| len <= key.len()) {
                self.best = Some((key.len(), value));
            }
        }
    }
}

fn find<'a>(path: &[u8], offer_all: impl Fn(&mut Search<'_, 'a>)) -> Option<Scalar<'a>> {
    let mut max_len = path.len();
    loop {
        let mut search = Search { path, max_len, best: None, candidates: 0 };
        offer_all(&mut search);
        let (len, value) = search.best?;
        let found = match (path.get(len + 1..), value) {
            (None, _) => Some(value.into()),
            (Some(rest), Value::Json(json)) => within(json, rest),
            (Some(_), Value::Text(_)) => None,
        };
        if found.is_some() || search.candidates == 1 {
            return found;
        }
        max_len = len.checked_sub(1)?;
    }
}

/// The recursion is as deep as the JSON, which its reader limits.
fn within<'a>(json: &'a [u8], path: &[u8]) -> Option<Scalar<'a>> {
    find(path, |search| {
        if json.starts_with(b"[") {
            let mut index = 0_usize;
            Json::read_array(json, |element| {
                search.offer(itoa::Buffer::new().format(index).as_bytes(), Value::Json(element.as_bytes()));
                index += 1;
            });
        } else {
            let mut scratch = buffers::take();
            Json::read_object(json, |key, value| {
                search.offer(key.string(&mut scratch).unwrap_or_default(), Value::Json(value.as_bytes()));
            });
            buffers::give_back(scratch.into());
        }
    })
}
