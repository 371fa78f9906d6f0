//! A serde deserializer for parsed TOML. Unlike that of the `toml` crate, its errors have the path of the
//! bad value, and do not quote a value of the wrong type, which may be a secret.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error, Expected, Unexpected, Visitor,
};
use toml::de::{DeValue, ValueDeserializer};

use crate::error::{Invalid, Result};

#[derive(Clone, Copy)]
pub(crate) struct Value<'a>(pub(super) &'a DeValue<'a>);

pub(super) type Entry<'a> = (&'a str, Value<'a>);

impl<'a> Value<'a> {
    /// The keys and values, if it is a table.
    pub(super) fn entries(self) -> Option<Vec<Entry<'a>>> {
        let entries = self.0.as_table()?.iter();
        Some(entries.map(|(key, value)| (key.get_ref().as_ref(), Self(value.get_ref()))).collect())
    }

    /// Reads each item of a list, or one item that has no brackets around it.
    pub(crate) fn each<T>(self, read: impl Fn(Self) -> Result<T>) -> Result<Vec<T>> {
        let Some(items) = self.0.as_array() else { return Ok(vec![read(self)?]) };
        let items = items.iter().enumerate();
        items.map(|(index, item)| read(Self(item.get_ref())).map_err(|it| it.index(index))).collect()
    }

    /// Reads a table whose keys may have dots. Without quotes, TOML makes `user.id` a table within it.
    pub(crate) fn by_dotted_key<T: DeserializeOwned>(self) -> Result<BTreeMap<String, T>> {
        let mut all = BTreeMap::new();
        for (key, value) in self.entries().ok_or_else(|| Invalid::new("expected a table"))? {
            let named = if value.0.as_table().is_some_and(|table| !table.is_empty()) {
                let inner = value.by_dotted_key().map_err(|it| it.key(key))?;
                inner.into_iter().map(|(rest, it)| (format!("{key}.{rest}"), it)).collect()
            } else {
                vec![(key.to_owned(), T::deserialize(value).map_err(|it| it.key(key))?)]
            };
            for (name, it) in named {
                if all.insert(name.clone(), it).is_some() {
                    return Err(Invalid::new(format!("`{name}` is given twice")).line_of(key));
                }
            }
        }
        Ok(all)
    }
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Invalid;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            DeValue::String(text) => visitor.visit_str(text),
            DeValue::Boolean(flag) => visitor.visit_bool(*flag),
            DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => visitor.visit_i64(number),
                Err(_) => visitor
                    .visit_u64(u64::from_str_radix(number.as_str(), number.radix()).map_err(Invalid::new)?),
            },
            DeValue::Float(number) => visitor.visit_f64(number.as_str().parse().map_err(Invalid::new)?),
            // Only the `toml` crate knows how its dates look to serde.
            DeValue::Datetime(time) => {
                let time = ValueDeserializer::from(toml::Spanned::new(0..0, DeValue::Datetime(*time)));
                time.deserialize_any(visitor).map_err(|error| Invalid::new(error.message()))
            }
            DeValue::Array(items) => {
                visitor.visit_seq(Items(items.iter().map(|item| Value(item.get_ref())).enumerate()))
            }
            DeValue::Table(_) => visitor.visit_map(Entries::new(self.entries().unwrap_or_default())),
        }
    }

    /// To a visitor, a date with no quotes would look like a table.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.0.is_datetime() {
            Err(Invalid::new("expected a string"))
        } else {
            self.deserialize_any(visitor)
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match (self.0.as_str(), self.entries().filter(|entries| entries.len() == 1)) {
            (Some(name), _) => visitor.visit_enum(StrDeserializer::new(name)),
            (_, Some(entries)) => visitor.visit_enum(MapAccessDeserializer::new(Entries::new(entries))),
            _ => Err(Invalid::new("expected a name, in quotes")),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct identifier ignored_any
    }
}

struct Items<I>(I);

impl<'de, 'a, I: Iterator<Item = (usize, Value<'a>)>> de::SeqAccess<'de> for Items<I> {
    type Error = Invalid;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.0.next().map(|(index, item)| seed.deserialize(item).map_err(|it| it.index(index))).transpose()
    }
}

pub(super) struct Entries<'a> {
    rest: std::vec::IntoIter<Entry<'a>>,
    current: Option<Entry<'a>>,
}

impl<'a> Entries<'a> {
    pub(super) fn new(entries: Vec<Entry<'a>>) -> Self {
        Self { rest: entries.into_iter(), current: None }
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Invalid;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.current = self.rest.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        seed.deserialize(StrDeserializer::<Invalid>::new(key)).map(Some).map_err(|it| it.line_of(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (key, value) = self.current.ok_or_else(|| Invalid::new("a value has no key"))?;
        seed.deserialize(value).map_err(|it| it.key(key))
    }
}

impl Error for Invalid {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        // Serde describes these by their Rust types.
        let expected = expected.to_string();
        let expected = match expected.as_str() {
            "u8" => "a small whole number, with no quotes",
            "u16" | "u32" | "u64" | "usize" => "a whole number, with no quotes",
            "a sequence" => "a list, in [brackets]",
            other if other.starts_with("struct ") => "a table",
            other => other,
        };
        Self::new(format!("expected {expected}"))
    }

    fn invalid_value(value: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(value, expected)
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::new(unknown_key(key, known))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("missing key `{key}`"))
    }
}

pub(super) fn unknown_key(key: &str, known: &[&str]) -> String {
    format!("unknown key `{key}`, expected one of `{}`", known.join("`, `"))
}
