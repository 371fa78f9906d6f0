use std::borrow::Cow;

use crate::{Scalar, buffers, time};

/// An operator that makes a value from two others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Concatenate,
}

impl Operator {
    /// Takes `left` by value, so that a chain of `||` appends to one buffer.
    pub(crate) fn apply(self, left: Scalar<'_>, right: &Scalar<'_>) -> Scalar<'static> {
        let result = match (&left, right) {
            (Scalar::Null, _) | (_, Scalar::Null) => None,
            _ if self == Self::Concatenate => return concatenate(left, right),
            (Scalar::Time(_), _) | (_, Scalar::Time(_)) => self.on_times(&left, right),
            _ => self.on_numbers(&left.to_number(), &right.to_number()),
        };
        left.recycle();
        result.unwrap_or(Scalar::Null)
    }

    fn on_numbers(self, left: &Scalar<'_>, right: &Scalar<'_>) -> Option<Scalar<'static>> {
        if let (Scalar::Integer(left), Scalar::Integer(right)) = (left, right) {
            let exact = match self {
                Self::Add => left.checked_add(*right),
                Self::Subtract => left.checked_sub(*right),
                Self::Multiply => left.checked_mul(*right),
                Self::Divide => left.checked_div(*right),
                Self::Remainder => left.checked_rem(*right),
                Self::Concatenate => None,
            };
            if let Some(exact) = exact {
                return Some(Scalar::Integer(exact));
            }
        }
        let (left, right) = (left.to_real()?, right.to_real()?);
        Some(Scalar::real(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
            Self::Concatenate => return None,
        }))
    }

    /// An interval is a number of seconds.
    fn on_times(self, left: &Scalar<'_>, right: &Scalar<'_>) -> Option<Scalar<'static>> {
        let since_epoch = |value: &Scalar<'_>| value.to_time().map(|time| i128::from(time.as_nanos()));
        let nanos = match (self, left.nanos(), right.nanos()) {
            (Self::Add, None, Some(interval)) => since_epoch(left)? + interval,
            (Self::Add, Some(interval), None) => since_epoch(right)? + interval,
            (Self::Subtract, None, Some(interval)) => since_epoch(left)? - interval,
            (Self::Subtract, _, None) => {
                return Some(Scalar::Real((since_epoch(left)? - since_epoch(right)?) as f64 / 1e9));
            }
            _ => return None,
        };
        Some(Scalar::Time(time::nearest(nanos)))
    }
}

fn concatenate(left: Scalar<'_>, right: &Scalar<'_>) -> Scalar<'static> {
    let mut text = match left {
        Scalar::Text(Cow::Owned(text)) => text,
        _ => {
            let mut text = buffers::take();
            left.write(&mut text);
            text
        }
    };
    right.write(&mut text);
    Scalar::Text(text.into())
}
