//! A long list of constants after `in`.

use foldhash::HashSet;

use crate::Scalar;
use crate::compare::Comparison;

/// Finds a value in constant time, with the result of comparing it with each item.
#[derive(Default)]
pub(crate) struct List {
    texts: HashSet<Box<[u8]>>,
    numbers: HashSet<Number>,
    /// Text such as `'200'` equals the number 200, but not the text `'200.0'`.
    numbers_in_texts: HashSet<Number>,
    has_null: bool,
    items: Vec<Scalar<'static>>,
}

/// Equal numbers have equal keys.
#[derive(PartialEq, Eq, Hash)]
enum Number {
    Whole(i64),
    Bits(u64),
}

impl Number {
    fn of(value: &Scalar<'_>) -> Option<Self> {
        match value.to_number() {
            Scalar::Integer(whole) => Some(Self::Whole(whole)),
            Scalar::Real(real) => {
                let whole = i64::try_from(real as i128).ok().filter(|_| real.fract() == 0.0);
                Some(whole.map_or(Self::Bits(real.to_bits()), Self::Whole))
            }
            _ => None,
        }
    }
}

impl List {
    /// Returns `None` unless every item is text, a number or null.
    pub(crate) fn new<'a>(items: impl Iterator<Item = Option<&'a Scalar<'static>>>) -> Option<Self> {
        let mut list = Self::default();
        for item in items {
            let item = item?;
            match item {
                Scalar::Null => list.has_null = true,
                Scalar::Integer(_) | Scalar::Real(_) => list.numbers.extend(Number::of(item)),
                Scalar::Text(text) => {
                    list.texts.insert(text.as_ref().into());
                    list.numbers_in_texts.extend(Number::of(item));
                }
                _ => return None,
            }
            list.items.push(item.clone());
        }
        Some(list)
    }

    /// `None` is SQL's unknown.
    pub(crate) fn contains(&self, value: &Scalar<'_>) -> Option<bool> {
        let among = |numbers: &HashSet<Number>| {
            !numbers.is_empty() && Number::of(value).is_some_and(|number| numbers.contains(&number))
        };
        let is_found = match value {
            Scalar::Null => return None,
            Scalar::Text(text) => self.texts.contains(&**text) || among(&self.numbers),
            Scalar::Json(json) => self.texts.contains(*json),
            Scalar::Integer(_) | Scalar::Real(_) => among(&self.numbers) || among(&self.numbers_in_texts),
            Scalar::Bool(_) | Scalar::Time(_) => {
                self.items.iter().any(|item| Comparison::Equal.apply(value, item) == Some(true))
            }
        };
        (is_found || !self.has_null).then_some(is_found)
    }
}
