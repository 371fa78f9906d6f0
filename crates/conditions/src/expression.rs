//! A compiled expression, and its value for one event.

use std::sync::Arc;

use fishweir_event::{Event, Metadata, Timestamp};

use crate::arithmetic::Operator;
use crate::compare::Comparison;
use crate::function::{Search, Unary};
use crate::list::List;
use crate::network::{Address, Network};
use crate::pattern::Pattern;
use crate::{Name, Scalar};

/// What an expression may read. A name that it cannot give is null.
#[derive(Clone, Copy, Default)]
pub(crate) struct Context<'a> {
    pub(crate) event: Option<Event<'a>>,
    /// Used when there is no event.
    pub(crate) metadata: Option<&'a Metadata>,
    pub(crate) now: Timestamp,
}

/// Chains of operators are lists, so the tree is only as deep as the text is nested.
#[derive(Clone)]
pub(crate) enum Expression {
    Constant(Scalar<'static>),
    Name(Name),
    Now,
    /// Applied from left to right.
    Chain(Box<Self>, Vec<(Operator, Self)>),
    Unary(Unary, Box<Self>),
    Coalesce(Vec<Self>),
    Case {
        operand: Option<Box<Self>>,
        branches: Vec<[Self; 2]>,
        otherwise: Box<Self>,
    },
    Test(Box<Test>),
}

/// An expression that is true, false or unknown.
#[derive(Clone)]
pub(crate) enum Test {
    And(Vec<Expression>),
    Or(Vec<Expression>),
    Not(Expression),
    Compare(Comparison, Expression, Expression),
    Between { value: Expression, low: Expression, high: Expression },
    In(Expression, Vec<Expression>),
    InList(Expression, Arc<List>),
    InNetworks(Expression, Arc<[Network]>),
    Matches(Expression, Pattern),
    Search(Search, Expression, Expression),
    IsNull(Expression),
    Is(Expression, bool),
}

impl From<Test> for Expression {
    fn from(test: Test) -> Self {
        Self::Test(Box::new(test))
    }
}

impl Expression {
    /// Calls `read` with the value, and then reuses any buffer that it had.
    #[inline]
    pub(crate) fn with<T>(&self, context: &Context<'_>, read: impl FnOnce(&Scalar<'_>) -> T) -> T {
        if let Self::Constant(value) = self {
            return read(value);
        }
        let value = self.value(context);
        let result = read(&value);
        value.recycle();
        result
    }

    /// `None` is SQL's unknown.
    #[inline]
    pub(crate) fn truth(&self, context: &Context<'_>) -> Option<bool> {
        match self {
            Self::Test(test) => test.truth(context),
            _ => self.with(context, |value| value.truth()),
        }
    }

    #[inline]
    pub(crate) fn value<'a>(&'a self, context: &Context<'a>) -> Scalar<'a> {
        match (self, &context.event) {
            (Self::Name(name), Some(event)) => name.value(event),
            _ => self.compute(context),
        }
    }

    fn compute<'a>(&'a self, context: &Context<'a>) -> Scalar<'a> {
        match self {
            Self::Constant(value) => value.borrowed(),
            Self::Name(name) => {
                context.metadata.and_then(|metadata| name.value_for_labels(metadata)).unwrap_or(Scalar::Null)
            }
            Self::Now => Scalar::Time(context.now),
            Self::Chain(first, rest) => rest.iter().fold(first.value(context), |left, (operator, right)| {
                right.with(context, |right| operator.apply(left, right))
            }),
            Self::Unary(function, argument) => argument.with(context, |value| function.apply(value)),
            Self::Coalesce(choices) => {
                let mut values = choices.iter().map(|choice| choice.value(context));
                values.find(|value| !matches!(value, Scalar::Null)).unwrap_or(Scalar::Null)
            }
            Self::Case { operand, branches, otherwise } => {
                let taken = match operand {
                    None => branches.iter().find(|[when, _]| when.truth(context) == Some(true)),
                    Some(operand) => operand.with(context, |value| {
                        branches
                            .iter()
                            .find(|[when, _]| compare(Comparison::Equal, value, when, context) == Some(true))
                    }),
                };
                taken.map_or(&**otherwise, |[_, then]| then).value(context)
            }
            Self::Test(test) => test.truth(context).map_or(Scalar::Null, Scalar::Bool),
        }
    }

    pub(crate) fn constant(&self) -> Option<&Scalar<'static>> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }

    /// The expressions directly within this one.
    pub(crate) fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Constant(_) | Self::Name(_) | Self::Now => Vec::new(),
            Self::Chain(first, rest) => rest.iter().map(|(_, operand)| operand).chain([&**first]).collect(),
            Self::Unary(_, argument) => vec![argument],
            Self::Coalesce(choices) => choices.iter().collect(),
            Self::Case { operand, branches, otherwise } => {
                branches.iter().flatten().chain(operand.as_deref()).chain([&**otherwise]).collect()
            }
            Self::Test(test) => match &**test {
                Test::And(terms) | Test::Or(terms) => terms.iter().collect(),
                Test::Compare(_, left, right) | Test::Search(_, left, right) => vec![left, right],
                Test::Between { value, low, high } => vec![value, low, high],
                Test::In(value, items) => items.iter().chain([value]).collect(),
                Test::Not(value)
                | Test::InList(value, _)
                | Test::InNetworks(value, _)
                | Test::Matches(value, _)
                | Test::IsNull(value)
                | Test::Is(value, _) => vec![value],
            },
        }
    }

    /// Calls `visit` with this expression and every one within it.
    pub(crate) fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.operands().into_iter().for_each(|operand| operand.walk(visit));
    }
}

impl Test {
    fn truth(&self, context: &Context<'_>) -> Option<bool> {
        match self {
            Self::And(terms) => combine(false, terms.iter().map(|term| term.truth(context))),
            Self::Or(terms) => combine(true, terms.iter().map(|term| term.truth(context))),
            Self::Not(term) => term.truth(context).map(|truth| !truth),
            Self::Compare(comparison, left, right) => {
                left.with(context, |left| compare(*comparison, left, right, context))
            }
            Self::Between { value, low, high } => value.with(context, |value| {
                let ends = [(Comparison::GreaterOrEqual, low), (Comparison::LessOrEqual, high)];
                combine(
                    false,
                    ends.into_iter().map(|(comparison, end)| compare(comparison, value, end, context)),
                )
            }),
            Self::In(value, items) => value.with(context, |value| {
                combine(true, items.iter().map(|item| compare(Comparison::Equal, value, item, context)))
            }),
            Self::InList(value, list) => value.with(context, |value| list.contains(value)),
            Self::InNetworks(value, networks) => {
                let address = value.with(context, |value| Address::parse(value.bytes()?))?;
                Some(networks.iter().any(|network| network.contains(address)))
            }
            Self::Matches(value, pattern) => {
                value.with(context, |value| value.with_text(|text| pattern.matches(text)))
            }
            Self::Search(search, text, part) => {
                text.with(context, |text| part.with(context, |part| search.apply(text, part)))
            }
            Self::IsNull(value) => Some(value.with(context, |value| matches!(value, Scalar::Null))),
            Self::Is(value, wanted) => Some(value.truth(context) == Some(*wanted)),
        }
    }
}

#[inline]
fn compare(
    comparison: Comparison,
    left: &Scalar<'_>,
    right: &Expression,
    context: &Context<'_>,
) -> Option<bool> {
    right.with(context, |right| comparison.apply(left, right))
}

/// SQL's `or` if `decisive` is true, and its `and` if it is false.
#[inline]
fn combine(decisive: bool, truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
