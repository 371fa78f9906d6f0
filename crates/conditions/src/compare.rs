use std::cmp::Ordering;

use crate::Scalar;
use crate::scalar::parse_bool;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// Like `NotEqual`, but null equals itself and differs from everything else.
    Distinct,
}

impl Comparison {
    /// `None` is SQL's unknown. Values that have no order, such as a word and a number, are unequal, and
    /// whether one is less is unknown.
    #[inline]
    pub(crate) fn apply(self, left: &Scalar<'_>, right: &Scalar<'_>) -> Option<bool> {
        let nulls = (matches!(left, Scalar::Null), matches!(right, Scalar::Null));
        if nulls.0 || nulls.1 {
            return (self == Self::Distinct).then_some(nulls.0 != nulls.1);
        }
        match self {
            Self::Equal => Some(equal(left, right)),
            Self::NotEqual | Self::Distinct => Some(!equal(left, right)),
            Self::Less => order(left, right).map(Ordering::is_lt),
            Self::LessOrEqual => order(left, right).map(Ordering::is_le),
            Self::Greater => order(left, right).map(Ordering::is_gt),
            Self::GreaterOrEqual => order(left, right).map(Ordering::is_ge),
        }
    }
}

#[inline]
fn equal(left: &Scalar<'_>, right: &Scalar<'_>) -> bool {
    match (left, right) {
        (Scalar::Text(left), Scalar::Text(right)) => left == right,
        _ => order(left, right) == Some(Ordering::Equal),
    }
}

#[inline]
fn order(left: &Scalar<'_>, right: &Scalar<'_>) -> Option<Ordering> {
    match (left, right) {
        (Scalar::Integer(left), Scalar::Integer(right)) => Some(left.cmp(right)),
        (Scalar::Time(left), Scalar::Time(right)) => Some(left.cmp(right)),
        _ => order_converted(left, right),
    }
}

fn order_converted(left: &Scalar<'_>, right: &Scalar<'_>) -> Option<Ordering> {
    if let (Some(left), Some(right)) = (left.bytes(), right.bytes()) {
        return Some(left.cmp(right));
    }
    match (left, right) {
        (Scalar::Time(_), _) | (_, Scalar::Time(_)) => Some(left.to_time()?.cmp(&right.to_time()?)),
        (Scalar::Bool(left), Scalar::Text(right)) if parse_bool(right).is_some() => {
            Some(left.cmp(&parse_bool(right)?))
        }
        (Scalar::Text(_), Scalar::Bool(_)) => order_converted(right, left).map(Ordering::reverse),
        _ => match (left.to_number(), right.to_number()) {
            (Scalar::Integer(left), Scalar::Integer(right)) => Some(left.cmp(&right)),
            (Scalar::Real(left), Scalar::Real(right)) => left.partial_cmp(&right),
            (Scalar::Integer(left), Scalar::Real(right)) => order_exactly(left, right),
            (Scalar::Real(left), Scalar::Integer(right)) => order_exactly(right, left).map(Ordering::reverse),
            _ => None,
        },
    }
}

/// Converting the integer to a real would round it above 2^53.
fn order_exactly(integer: i64, real: f64) -> Option<Ordering> {
    Some(i128::from(integer).cmp(&(real as i128)).then(0.0.partial_cmp(&real.fract())?))
}
