//! The functions that a condition can call.

use std::ops::RangeInclusive;

use crate::arithmetic::Operator;
use crate::{Scalar, buffers};

#[derive(Clone, Copy)]
pub(crate) enum Function {
    Unary(Unary),
    Search(Search),
    Coalesce,
    InCidr,
    Now,
}

#[derive(Clone, Copy)]
pub(crate) enum Unary {
    Abs,
    Length,
    Lower,
    Trim,
    Upper,
}

#[derive(Clone, Copy)]
pub(crate) enum Search {
    Contains,
    EndsWith,
    StartsWith,
}

/// Each function, as the hints show it.
const FUNCTIONS: [(&str, &str, Function); 12] = [
    ("abs", "number", Function::Unary(Unary::Abs)),
    ("coalesce", "value, fallback", Function::Coalesce),
    ("contains", "text, part", Function::Search(Search::Contains)),
    ("ends_with", "text, part", Function::Search(Search::EndsWith)),
    ("ifnull", "value, fallback", Function::Coalesce),
    ("in_cidr", "address, '10.0.0.0/8'", Function::InCidr),
    ("length", "text", Function::Unary(Unary::Length)),
    ("lower", "text", Function::Unary(Unary::Lower)),
    ("now", "", Function::Now),
    ("starts_with", "text, part", Function::Search(Search::StartsWith)),
    ("trim", "text", Function::Unary(Unary::Trim)),
    ("upper", "text", Function::Unary(Unary::Upper)),
];

impl Function {
    /// The function, and an example of its arguments.
    pub(crate) fn named(name: &str) -> Option<(Self, &'static str)> {
        let found = FUNCTIONS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
        found.map(|(_, arguments, function)| (*function, *arguments))
    }

    pub(crate) fn names() -> String {
        FUNCTIONS.map(|(name, ..)| name).join(", ")
    }

    pub(crate) fn argument_counts(self) -> RangeInclusive<usize> {
        match self {
            Self::Now => 0..=0,
            Self::Unary(_) => 1..=1,
            Self::Search(_) => 2..=2,
            Self::Coalesce | Self::InCidr => 2..=usize::MAX,
        }
    }
}

impl Unary {
    pub(crate) fn apply(self, value: &Scalar<'_>) -> Scalar<'static> {
        let result = match self {
            Self::Abs if value.to_real().is_some_and(|number| number < 0.0) => {
                Some(Operator::Subtract.apply(Scalar::Integer(0), value))
            }
            Self::Abs => Some(value.to_number()),
            Self::Length => value.with_text(|text| {
                let lens =
                    text.utf8_chunks().map(|chunk| chunk.valid().chars().count() + chunk.invalid().len());
                Scalar::Integer(lens.sum::<usize>() as i64)
            }),
            Self::Lower => value.with_text(|text| recase(text, u8::to_ascii_lowercase, char::to_lowercase)),
            Self::Upper => value.with_text(|text| recase(text, u8::to_ascii_uppercase, char::to_uppercase)),
            Self::Trim => value.with_text(|text| {
                let mut trimmed = buffers::take();
                trimmed.extend_from_slice(text.trim_ascii());
                Scalar::Text(trimmed.into())
            }),
        };
        result.unwrap_or(Scalar::Null)
    }
}

impl Search {
    pub(crate) fn apply(self, text: &Scalar<'_>, part: &Scalar<'_>) -> Option<bool> {
        text.with_text(|text| {
            part.with_text(|part| match self {
                Self::Contains => memchr::memmem::find(text, part).is_some(),
                Self::EndsWith => text.ends_with(part),
                Self::StartsWith => text.starts_with(part),
            })
        })?
    }
}

fn recase<Letters: Iterator<Item = char>>(
    text: &[u8],
    ascii: impl Fn(&u8) -> u8,
    unicode: impl Fn(char) -> Letters,
) -> Scalar<'static> {
    let mut out = buffers::take();
    if text.is_ascii() {
        out.extend(text.iter().map(ascii));
    } else {
        for chunk in text.utf8_chunks() {
            for letter in chunk.valid().chars().flat_map(&unicode) {
                out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
            }
            out.extend_from_slice(chunk.invalid());
        }
    }
    Scalar::Text(out.into())
}
