use std::fmt;

use memchr::memchr;
use serde::Deserializer as _;
use serde::de::{self, MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::found::Found;
use super::quoted;
use crate::Span;

/// With the level that JSON output adds, this stays below the 128 at which many readers give up.
const MAX_DEPTH: usize = 100;

pub(super) fn read(text: &str, found: &mut Found<'_>) -> Option<()> {
    // Plain text is common among JSON lines, and an error from serde_json allocates.
    if !text.trim_ascii_start().starts_with('{') {
        return None;
    }
    let mut json = Deserializer::from_str(text);
    json.deserialize_map(Members(found)).ok()?;
    json.end().ok()
}

struct Members<'a, 'b>(&'a mut Found<'b>);

impl<'de> Visitor<'de> for Members<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            self.member(name.get().as_bytes(), value.get().as_bytes())
                .ok_or_else(|| de::Error::custom("too large"))?;
        }
        Ok(())
    }
}

impl Members<'_, '_> {
    fn member(&mut self, name: &[u8], value: &[u8]) -> Option<()> {
        let name = self.string(name)?;
        match self.string(value) {
            Some(value) => self.0.text(name, value),
            None if too_deep(value) => None,
            None => self.0.json(name, self.0.span(value)),
        }
    }

    fn string(&mut self, json: &[u8]) -> Option<Span> {
        let [b'"', inside @ .., b'"'] = json else { return None };
        Some(match memchr(b'\\', inside) {
            None => self.0.span(inside),
            Some(_) => self.0.add_with(|out| quoted::unescape(inside, out)),
        })
    }
}

/// Whether `value`, a valid member of the outermost object, takes the event past the depth limit.
fn too_deep(value: &[u8]) -> bool {
    if value.len() < 2 * MAX_DEPTH {
        return false;
    }
    let (mut depth, mut rest) = (1, value);
    while let [byte, after @ ..] = rest {
        rest = after;
        match byte {
            b'"' => rest = quoted::split(rest).map_or(&[], |(_, rest)| rest),
            b'[' | b'{' if depth == MAX_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    false
}
