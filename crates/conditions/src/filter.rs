//! The `and`, `or` and `not` at the top of a condition, arranged so that a run's labels can settle parts of it.

use fishweir_event::{Metadata, Timestamp};

use crate::Name;
use crate::compare::Comparison;
use crate::expression::{Context, Expression, Test};
use crate::name::Kind;

/// Every `not` has been moved down into the terms. Above them, unknown then acts as false does.
#[derive(Clone)]
pub(crate) enum Filter {
    Group {
        /// What one member has to give to decide the group: true for `or`, and false for `and`.
        decisive: bool,
        members: Vec<Self>,
    },
    Term(Term),
}

#[derive(Clone)]
pub(crate) struct Term {
    expression: Expression,
    /// The term holds if the expression has this truth.
    wanted: bool,
    names: Vec<Name>,
    uses_now: bool,
}

/// What remains of a filter for one run. It is a flat list, so that each run can reuse the memory of the last.
pub(crate) enum Step<'a> {
    /// Its members are the next `len` steps.
    Group {
        decisive: bool,
        len: usize,
    },
    Term(&'a Term),
}

/// Inclusive bounds in nanoseconds. The extremes stand for no bound.
type Bounds = (i64, i64);
const UNBOUNDED: Bounds = (i64::MIN, i64::MAX);

impl Filter {
    pub(crate) fn new(expression: Expression, wanted: bool) -> Self {
        let group = |decisive, terms: Vec<Expression>| Self::Group {
            decisive,
            members: terms.into_iter().map(|term| Self::new(term, wanted)).collect(),
        };
        let expression = match expression {
            Expression::Test(test) => match *test {
                Test::And(terms) => return group(!wanted, terms),
                Test::Or(terms) => return group(wanted, terms),
                Test::Not(term) => return Self::new(term, !wanted),
                other => other.into(),
            },
            other => other,
        };
        let (names, uses_now) = inputs(&expression);
        Self::Term(Term { expression, wanted, names, uses_now })
    }

    #[inline]
    pub(crate) fn holds(&self, context: &Context<'_>) -> bool {
        match self {
            Self::Term(term) => term.holds(context),
            Self::Group { decisive, members } => {
                members.iter().any(|member| member.holds(context) == *decisive) == *decisive
            }
        }
    }

    /// The result for every event that has `metadata`, if that decides it. Otherwise this appends what is left
    /// to work out for each event to `steps`, if given.
    pub(crate) fn plan<'a>(
        &'a self,
        metadata: &Metadata,
        mut steps: Option<&mut Vec<Step<'a>>>,
    ) -> Option<bool> {
        let (decisive, members) = match self {
            Self::Group { decisive, members } => (*decisive, members),
            Self::Term(term) => {
                let result = term.for_labels(metadata);
                if let (None, Some(steps)) = (result, steps) {
                    steps.push(Step::Term(term));
                }
                return result;
            }
        };
        let start = steps.as_ref().map_or(0, |steps| steps.len());
        let mut undecided = 0;
        for member in members {
            match member.plan(metadata, steps.as_deref_mut()) {
                None => undecided += 1,
                Some(result) if result == decisive => {
                    if let Some(steps) = steps {
                        steps.truncate(start);
                    }
                    return Some(decisive);
                }
                Some(_) => {}
            }
        }
        if let Some(steps) = steps.filter(|_| undecided > 1) {
            steps.insert(start, Step::Group { decisive, len: steps.len() - start });
        }
        (undecided == 0).then_some(!decisive)
    }

    /// Bounds that the time of every match is within.
    pub(crate) fn time_bounds(&self, now: Timestamp) -> Bounds {
        match self {
            Self::Term(term) => term.time_bounds(now).unwrap_or(UNBOUNDED),
            Self::Group { decisive, members } => {
                let join = |a: Bounds, b: Bounds| match decisive {
                    true => (a.0.min(b.0), a.1.max(b.1)),
                    false => (a.0.max(b.0), a.1.min(b.1)),
                };
                members.iter().map(|member| member.time_bounds(now)).reduce(join).unwrap_or(UNBOUNDED)
            }
        }
    }

    pub(crate) fn add_names<'a>(&'a self, names: &mut Vec<&'a Name>) {
        match self {
            Self::Term(term) => names.extend(&term.names),
            Self::Group { members, .. } => members.iter().for_each(|member| member.add_names(names)),
        }
    }
}

/// Whether the first of `steps`, with its members, holds.
#[inline]
pub(crate) fn run(steps: &[Step<'_>], context: &Context<'_>) -> bool {
    match steps {
        [] => false,
        [Step::Term(term), ..] => term.holds(context),
        [Step::Group { decisive, len }, rest @ ..] => run_group(*decisive, &rest[..*len], context),
    }
}

fn run_group(decisive: bool, mut members: &[Step<'_>], context: &Context<'_>) -> bool {
    while let [first, rest @ ..] = members {
        if run(members, context) == decisive {
            return decisive;
        }
        members = if let Step::Group { len, .. } = first { &rest[*len..] } else { rest };
    }
    !decisive
}

impl Term {
    #[inline]
    fn holds(&self, context: &Context<'_>) -> bool {
        self.expression.truth(context) == Some(self.wanted)
    }

    fn for_labels(&self, metadata: &Metadata) -> Option<bool> {
        let is_known =
            !self.uses_now && self.names.iter().all(|name| name.value_for_labels(metadata).is_some());
        is_known.then(|| self.holds(&Context { metadata: Some(metadata), ..Context::default() }))
    }

    fn time_bounds(&self, now: Timestamp) -> Option<Bounds> {
        let is_time = |side: &Expression| matches!(side, Expression::Name(name) if name.kind() == Kind::Time);
        let fixed = |side: &Expression| {
            let context = Context { now, ..Context::default() };
            let time = inputs(side).0.is_empty().then(|| side.with(&context, |value| value.to_time()));
            time.flatten().map(Timestamp::as_nanos)
        };
        let Expression::Test(test) = &self.expression else { return None };
        let (comparison, limit, time_is_left) = match &**test {
            Test::Between { value, low, high } if self.wanted && is_time(value) => {
                return Some((fixed(low).unwrap_or(i64::MIN), fixed(high).unwrap_or(i64::MAX)));
            }
            Test::Compare(comparison, left, right) if is_time(left) => (comparison, fixed(right)?, true),
            Test::Compare(comparison, left, right) if is_time(right) => (comparison, fixed(left)?, false),
            _ => return None,
        };
        let (left_is_less, is_strict) = match comparison {
            Comparison::Equal => return self.wanted.then_some((limit, limit)),
            Comparison::NotEqual | Comparison::Distinct => return (!self.wanted).then_some((limit, limit)),
            Comparison::Less => (true, true),
            Comparison::LessOrEqual => (true, false),
            Comparison::Greater => (false, true),
            Comparison::GreaterOrEqual => (false, false),
        };
        // `not` turns `<` into `>=`.
        let gap = i64::from(is_strict == self.wanted);
        Some(match (left_is_less == time_is_left) == self.wanted {
            true => (i64::MIN, limit.saturating_sub(gap)),
            false => (limit.saturating_add(gap), i64::MAX),
        })
    }
}

/// The names that `expression` reads, and whether it calls `now()`.
fn inputs(expression: &Expression) -> (Vec<Name>, bool) {
    let (mut names, mut uses_now) = (Vec::new(), false);
    expression.walk(&mut |part| match part {
        Expression::Name(name) => names.push(name.clone()),
        Expression::Now => uses_now = true,
        _ => {}
    });
    (names, uses_now)
}
