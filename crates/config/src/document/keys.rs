//! A table from which several types each take their own keys.
//!
//! Serde's `flatten` would share keys between types too, but it cannot refuse those that are left over.

use std::path::Path;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error, Visitor};

use super::value::{Entries, Entry, Value, unknown_key};
use crate::error::{Invalid, Result};

/// The keys of a table that nothing has taken yet.
///
/// Taking never fails: a bad value gives the default, and [`finish`](Self::finish) reports it. A reader
/// therefore always asks for all of its keys, which is how an error can say whose key a leftover is.
#[derive(Clone)]
pub(crate) struct Keys<'a> {
    /// The folder that relative paths start from.
    pub(crate) folder: &'a Path,
    /// The name of the source's or destination's kind, in the table of schemes.
    pub(crate) kind: &'static str,
    /// The `url` that chose the kind.
    pub(crate) url: Option<String>,
    rest: Vec<Entry<'a>>,
    asked_for: Vec<&'static str>,
    error: Option<Invalid>,
    /// Whether every value taken so far means the same as leaving its key out.
    is_default: bool,
}

impl<'a> Keys<'a> {
    /// No keys, as for a source or destination on the command line.
    pub(crate) fn empty(kind: &'static str) -> Self {
        let (rest, asked_for) = Default::default();
        Self { folder: Path::new(""), kind, url: None, rest, asked_for, error: None, is_default: true }
    }

    pub(crate) fn of(table: Value<'a>, folder: &'a Path) -> Result<Self> {
        let rest = table.entries().ok_or_else(|| Invalid::new("expected a table"))?;
        Ok(Self { folder, rest, ..Self::empty("") })
    }

    /// Whether `key` is there to take. From now on it is listed among the keys that an error says are expected.
    pub(crate) fn has(&mut self, key: &'static str) -> bool {
        if !self.asked_for.contains(&key) {
            self.asked_for.push(key);
        }
        self.rest.iter().any(|(name, _)| *name == key)
    }

    /// Takes one key, and notes whether its value is only the default, which `finish_among` lets any kind have.
    pub(crate) fn get<T: Default + PartialEq>(
        &mut self,
        key: &'static str,
        read: fn(Value<'a>) -> Result<T>,
    ) -> T {
        let was_default = self.is_default;
        let value = self.section(key, read);
        self.is_default = was_default && self.error.is_none() && value == T::default();
        value
    }

    /// Like [`get`](Self::get), for a value that cannot be compared with its default.
    pub(crate) fn section<T: Default>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(Value<'a>) -> Result<T>,
    ) -> T {
        let Some((_, value)) = self.remove(&[key]).pop() else { return T::default() };
        self.is_default = false;
        self.or_default(read(value).map_err(|invalid| invalid.key(key)))
    }

    /// Takes the keys that are fields of the struct `T`.
    pub(crate) fn take<T: DeserializeOwned + Default + PartialEq>(&mut self) -> T {
        let result = T::deserialize(&mut *self);
        self.is_default &= result.as_ref().is_ok_and(|taken| *taken == T::default());
        self.or_default(result)
    }

    /// Takes `url`, which must be there.
    pub(crate) fn require_url(&mut self) -> Result<String> {
        let (key, url) = self.remove(&["url"]).pop().ok_or_else(|| Invalid::missing_field("url"))?;
        String::deserialize(url).map_err(|invalid| invalid.key(key))
    }

    /// Reads the keys that are fields of `T`, and leaves them in place.
    pub(crate) fn peek<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&mut self.clone())
    }

    /// Fails if a value was bad, or a key is left over.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.asked_for.sort_unstable();
        match self.rest.first() {
            Some((key, _)) => Err(Invalid::naming(key, unknown_key(key, &self.asked_for))),
            None => self.error.map_or(Ok(()), Err),
        }
    }

    /// Like [`finish`](Self::finish), but a leftover key that `read` takes for any of `kinds` is refused with
    /// `explain`, which is given the names of those kinds. A leftover that says nothing, such as
    /// `include = []`, is allowed.
    pub(crate) fn finish_among<K>(
        mut self,
        kinds: impl Iterator<Item = (&'static str, K)> + Clone,
        read: impl Fn(K, &mut Self),
        explain: impl Fn(&[&str]) -> String,
    ) -> Result<()> {
        for entry in std::mem::take(&mut self.rest) {
            let (mut owners, mut is_default) = (Vec::new(), false);
            for (name, kind) in kinds.clone() {
                let mut alone = Self { rest: vec![entry], ..Self::empty(name) };
                read(kind, &mut alone);
                if alone.rest.is_empty() {
                    owners.push(name);
                    is_default |= alone.is_default;
                }
            }
            if owners.is_empty() {
                self.rest.push(entry);
            } else if !is_default {
                return Err(Invalid::new(explain(&owners)).key(entry.0));
            }
        }
        self.finish()
    }

    fn remove(&mut self, keys: &[&'static str]) -> Vec<Entry<'a>> {
        keys.iter().for_each(|key| _ = self.has(key));
        self.rest.extract_if(.., |(name, _)| keys.iter().any(|key| key == name)).collect()
    }

    fn or_default<T: Default>(&mut self, result: Result<T>) -> T {
        result.unwrap_or_else(|invalid| {
            self.error.get_or_insert(invalid);
            T::default()
        })
    }
}

impl<'de> Deserializer<'de> for &mut Keys<'_> {
    type Error = Invalid;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_map(Entries::new(self.remove(fields)))
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Invalid::new("only a struct can take keys"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
