//! A serde deserializer for one value. It has its own, and not serde_json's, so that text is read as a number at
//! any depth, and an error has the whole path.

use std::borrow::Cow;

use serde::de::value::CowStrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Unexpected, Visitor};

use super::DeserializeError as Error;
use crate::text::lossy;
use crate::{Json, Value};

pub(super) enum Item<'de> {
    Text(Cow<'de, [u8]>),
    /// Any JSON but a string.
    Json(&'de [u8]),
    /// An object whose members are already known.
    Members(Vec<(Cow<'de, [u8]>, Item<'de>)>),
}

impl<'de> From<Value<'de>> for Item<'de> {
    fn from(value: Value<'de>) -> Self {
        match value {
            Value::Text(text) => Self::Text(text.into()),
            Value::Json(json) => Json::read(json).map_or(Self::Text(json.into()), |(json, _)| json.into()),
        }
    }
}

impl<'de> From<Json<'de>> for Item<'de> {
    fn from(json: Json<'de>) -> Self {
        unquoted(json).map_or(Self::Json(json.as_bytes()), Self::Text)
    }
}

fn unquoted(json: Json<'_>) -> Option<Cow<'_, [u8]>> {
    let [b'"', inside @ .., b'"'] = json.as_bytes() else { return None };
    match inside.contains(&b'\\') {
        true => json.string(&mut Vec::new()).map(|text| text.to_vec().into()),
        false => Some(inside.into()),
    }
}

fn string(bytes: Cow<'_, [u8]>) -> Cow<'_, str> {
    match bytes {
        Cow::Borrowed(bytes) => lossy(bytes),
        Cow::Owned(bytes) => lossy(&bytes).into_owned().into(),
    }
}

fn members(json: &[u8]) -> Vec<(Cow<'_, [u8]>, Item<'_>)> {
    let mut members = Vec::new();
    Json::read_object(json, |name, value| members.push((unquoted(name).unwrap_or_default(), value.into())));
    super::keep_last(&mut members);
    members
}

fn visit_text<'de, V: Visitor<'de>>(text: Cow<'de, [u8]>, visitor: V) -> Result<V::Value, Error> {
    match string(text) {
        Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
        Cow::Owned(text) => visitor.visit_string(text),
    }
}

/// Gives the visitor the narrowest kind of number that `text` is.
fn visit_number<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Error> {
    if let Ok(number) = text.parse() {
        visitor.visit_u64(number)
    } else if let Ok(number) = text.parse() {
        visitor.visit_i64(number)
    } else if let Some(number) = text.parse().ok().filter(|number: &f64| number.is_finite()) {
        visitor.visit_f64(number)
    } else {
        Err(Error::invalid_value(Unexpected::Str(text), &visitor))
    }
}

impl<'de> Item<'de> {
    /// Its text without surrounding white space, if it is text or a JSON number or boolean.
    fn scalar(&self) -> Option<&str> {
        match self {
            Self::Text(text) => str::from_utf8(text.trim_ascii()).ok(),
            Self::Json([b'{' | b'[' | b'n', ..]) | Self::Members(_) => None,
            Self::Json(json) => str::from_utf8(json).ok(),
        }
    }

    fn number<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.scalar() {
            Some(text) if !matches!(self, Self::Json([b't' | b'f', ..])) => visit_number(text, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    /// Text that is JSON, such as a CSV cell with an object in it, is read as that JSON.
    fn structured<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self::Text(text) = &self else { return self.deserialize_any(visitor) };
        let is_structured = matches!(text.trim_ascii(), [b'{' | b'[', ..])
            && Json::read(text).is_some_and(|(_, rest)| rest.trim_ascii().is_empty());
        match text {
            Cow::Borrowed(text) if is_structured => Self::Json(text.trim_ascii()).deserialize_any(visitor),
            _ => self.deserialize_any(visitor),
        }
    }
}

macro_rules! forward {
    ($to:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$to(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Item<'de> {
    type Error = Error;

    forward!(number: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_f32 deserialize_f64);
    forward!(number: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    forward!(deserialize_str: deserialize_string deserialize_char deserialize_identifier);
    forward!(deserialize_bytes: deserialize_byte_buf);
    forward!(structured: deserialize_seq deserialize_map);
    serde::forward_to_deserialize_any!(unit unit_struct);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Text(text) => visit_text(text, visitor),
            Self::Members(members) => visitor.visit_map(Members { rest: members.into_iter(), next: None }),
            Self::Json(json @ [b'{', ..]) => Self::Members(members(json)).deserialize_any(visitor),
            Self::Json(json @ [b'[', ..]) => {
                let mut all = Vec::new();
                Json::read_array(json, |element| all.push(Item::from(element)));
                let (len, mut elements) = (all.len(), Elements(all.into_iter().enumerate()));
                let value = visitor.visit_seq(&mut elements)?;
                match elements.0.len() {
                    0 => Ok(value),
                    _ => Err(Error::invalid_length(len, &"fewer elements")),
                }
            }
            Self::Json(b"null") => visitor.visit_unit(),
            Self::Json(b"true") => visitor.visit_bool(true),
            Self::Json(b"false") => visitor.visit_bool(false),
            Self::Json(number) => visit_number(&lossy(number), visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let is_one_of = |words: [&str; 4]| {
            self.scalar().is_some_and(|text| words.iter().any(|word| word.eq_ignore_ascii_case(text)))
        };
        match (is_one_of(["true", "yes", "on", "1"]), is_one_of(["false", "no", "off", "0"])) {
            (false, false) => self.deserialize_any(visitor),
            (is_true, _) => visitor.visit_bool(is_true),
        }
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.scalar().and_then(|text| text.parse().ok()) {
            Some(number) => visitor.visit_u128(number),
            None => self.number(visitor),
        }
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.scalar().and_then(|text| text.parse().ok()) {
            Some(number) => visitor.visit_i128(number),
            None => self.number(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Json(json) if self.scalar().is_some() => visit_text(json.into(), visitor),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Text(Cow::Borrowed(bytes)) => visitor.visit_borrowed_bytes(bytes),
            Self::Text(Cow::Owned(bytes)) => visitor.visit_byte_buf(bytes),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self {
            Self::Json(b"null") => visitor.visit_none(),
            Self::Text(text) if text.is_empty() => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.structured(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.structured(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.structured(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self {
            Self::Text(text) => visitor.visit_enum(CowStrDeserializer::new(string(text))),
            Self::Json(json) if self.scalar().is_some() => {
                visitor.visit_enum(CowStrDeserializer::new(lossy(json)))
            }
            Self::Json(json @ [b'{', ..]) => {
                Self::Members(members(json)).deserialize_enum(name, variants, visitor)
            }
            Self::Members(members) if members.len() == 1 => {
                let members = Members { rest: members.into_iter(), next: None };
                visitor.visit_enum(de::value::MapAccessDeserializer::new(members))
            }
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}

struct Members<'de> {
    rest: std::vec::IntoIter<(Cow<'de, [u8]>, Item<'de>)>,
    /// The member whose name was read last.
    next: Option<(Cow<'de, [u8]>, Item<'de>)>,
}

impl<'de> de::MapAccess<'de> for Members<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.next = self.rest.next();
        let Some((name, _)) = &self.next else { return Ok(None) };
        seed.deserialize(Item::Text(name.clone())).map(Some).map_err(|error| error.within(lossy(name)))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, value) =
            self.next.take().ok_or_else(|| Error::custom("a value was read before its name"))?;
        seed.deserialize(value).map_err(|error| error.within(lossy(&name)))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}

struct Elements<'de>(std::iter::Enumerate<std::vec::IntoIter<Item<'de>>>);

impl<'de> de::SeqAccess<'de> for Elements<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let read =
            |(index, item): (usize, Item<'de>)| seed.deserialize(item).map_err(|error| error.within(index));
        self.0.next().map(read).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}
