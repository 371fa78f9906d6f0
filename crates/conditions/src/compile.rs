//! Turns sqlparser's tree into an [`Expression`], and refuses what is valid SQL but surely a mistake.

use std::sync::Arc;

use sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, Spanned,
    UnaryOperator, Value,
};

use crate::arithmetic::Operator;
use crate::compare::Comparison;
use crate::error::Place;
use crate::expression::{Context, Expression, Test};
use crate::function::{Function, Search};
use crate::list::List;
use crate::name::Kind;
use crate::network::Network;
use crate::pattern::Pattern;
use crate::scalar::parse_number;
use crate::tokens::{QUOTES, missing_value};
use crate::{ConditionError, Name, Scalar};

pub(crate) const MAX_DEPTH: usize = 128;
const MAX_PATTERN_BYTES: usize = 64 << 20;
/// Up to this many items, comparing each is as fast as hashing.
const SHORT_LIST: usize = 3;

type Compiled<T = Expression> = Result<T, ConditionError>;

pub(crate) fn compile(tree: &Expr) -> Compiled {
    Compiler { depth: 0, pattern_bytes: 0 }.condition(tree)
}

pub(crate) fn too_deep(place: Place) -> ConditionError {
    place.error(
        format!("the condition is nested more than {MAX_DEPTH} deep"),
        "remove brackets that are not needed",
    )
}

struct Compiler {
    depth: usize,
    pattern_bytes: usize,
}

impl Compiler {
    /// Compiles something that has to be true or false.
    fn condition(&mut self, tree: &Expr) -> Compiled {
        match without_brackets(tree) {
            Expr::BinaryOp { op: BinaryOperator::StringConcat, right, .. } => Err(concatenation_as_or(right)),
            Expr::Value(value) if !matches!(value.value, Value::Boolean(_) | Value::Null) => Err(place(tree).error(
                "this is a value, and not a condition",
                "compare it, as in level in ('a', 'b') or message like '%a%', and put a name in `backticks`",
            )),
            _ => self.expression(tree),
        }
    }

    /// Compiles one side of a comparison. `1 < x < 5` and `a = 1 || b = 2` would have a comparison there.
    fn operand(&mut self, tree: &Expr) -> Compiled {
        let Some((left, right)) = compared(tree) else { return self.expression(tree) };
        Err(match (left, right) {
            (Expr::BinaryOp { op: BinaryOperator::StringConcat, right, .. }, _)
            | (_, Some(Expr::BinaryOp { op: BinaryOperator::StringConcat, right, .. })) => {
                concatenation_as_or(right)
            }
            _ => place(tree).error("comparisons cannot be chained", "join them with and, or use between"),
        })
    }

    fn expression(&mut self, tree: &Expr) -> Compiled {
        if self.depth == MAX_DEPTH {
            return Err(too_deep(place(tree)));
        }
        self.depth += 1;
        let expression = self.translate(tree)?;
        self.depth -= 1;
        Ok(fold(expression))
    }

    fn translate(&mut self, tree: &Expr) -> Compiled {
        Ok(match tree {
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
                self.expression(inner)?
            }
            // Only keywords are unquoted by now.
            Expr::Identifier(name) if name.quote_style.is_none() => return Err(missing_value(place(tree))),
            Expr::Identifier(name) => Expression::Name(Name::new(&name.value, place(tree))?),
            Expr::Value(value) => Expression::Constant(constant(&value.value, place(tree))?),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => Test::Not(self.condition(expr)?).into(),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let zero = Box::new(Expression::Constant(Scalar::Integer(0)));
                Expression::Chain(zero, vec![(Operator::Subtract, self.expression(expr)?)])
            }
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.logic(tree, op)?
            }
            Expr::BinaryOp { op, .. } if operator(op).is_some() => self.chain(tree)?,
            Expr::BinaryOp { left, op, right } => {
                self.comparison(comparison(op).ok_or_else(|| unsupported(tree))?, left, right)?
            }
            Expr::IsDistinctFrom(left, right) => self.comparison(Comparison::Distinct, left, right)?,
            Expr::IsNotDistinctFrom(left, right) => {
                negate(true, self.comparison(Comparison::Distinct, left, right)?)
            }
            Expr::IsNull(value) => Test::IsNull(self.operand(value)?).into(),
            Expr::IsNotNull(value) => negate(true, Test::IsNull(self.operand(value)?).into()),
            Expr::IsTrue(value) => Test::Is(self.operand(value)?, true).into(),
            Expr::IsNotTrue(value) => negate(true, Test::Is(self.operand(value)?, true).into()),
            Expr::IsFalse(value) => Test::Is(self.operand(value)?, false).into(),
            Expr::IsNotFalse(value) => negate(true, Test::Is(self.operand(value)?, false).into()),
            Expr::Between { expr, negated, low, high } => {
                let value = self.operand(expr)?;
                let (low, high) = (self.compared_with(&value, low)?, self.compared_with(&value, high)?);
                negate(*negated, Test::Between { value, low, high }.into())
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                negate(*negated, self.list(expr, list)?)
            }
            Expr::Like { negated, expr, pattern, escape_char, .. }
            | Expr::ILike { negated, expr, pattern, escape_char, .. } => {
                let escape = escape_char.as_deref().map(escape_character).transpose()?;
                let ignore_case = matches!(tree, Expr::ILike { .. });
                let build = |text: &str, place| Pattern::like(text, escape, ignore_case, place);
                negate(*negated, self.matches(expr, pattern, build)?)
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                negate(*negated, self.matches(expr, pattern, Pattern::regex)?)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())?
            }
            Expr::Function(call) => self.call(call, place(tree))?,
            Expr::Tuple(_) => return Err(place(tree).error("a list can only follow in", "write x in (1, 2)")),
            _ => return Err(unsupported(tree)),
        })
    }

    fn logic(&mut self, tree: &Expr, op: &BinaryOperator) -> Compiled {
        let (first, rest) = flatten(tree, |other| (other == op).then_some(()));
        let terms = [first].into_iter().chain(rest.into_iter().map(|(_, term)| term));
        let terms = terms.map(|term| self.condition(term)).collect::<Compiled<_>>()?;
        Ok(if *op == BinaryOperator::And { Test::And(terms) } else { Test::Or(terms) }.into())
    }

    fn chain(&mut self, tree: &Expr) -> Compiled {
        let (first, rest) = flatten(tree, operator);
        let mut steps = Vec::with_capacity(rest.len());
        let is_comparison = |side| compared(without_brackets(side)).is_some();
        for (operator, operand) in rest {
            if operator == Operator::Concatenate && (is_comparison(first) || is_comparison(operand)) {
                return Err(concatenation_as_or(operand));
            }
            steps.push((operator, self.expression(operand)?));
        }
        Ok(Expression::Chain(Box::new(self.expression(first)?), steps))
    }

    fn comparison(&mut self, comparison: Comparison, left: &Expr, right: &Expr) -> Compiled {
        let is_null = |side: &&Expr| matches!(side, Expr::Value(value) if value.value == Value::Null);
        if let Some(null) =
            [left, right].into_iter().find(is_null).filter(|_| comparison != Comparison::Distinct)
        {
            return Err(
                place(null).error("a comparison with null is never true", "write is null or is not null")
            );
        }
        if matches!(right, Expr::Value(_)) {
            refuse_quoted_name(left)?;
        }
        let (left_value, right_value) = (self.operand(left)?, self.operand(right)?);
        let left_value = as_time_for(&right_value, left_value, left)?;
        let right_value = as_time_for(&left_value, right_value, right)?;
        Ok(Test::Compare(comparison, left_value, right_value).into())
    }

    fn compared_with(&mut self, value: &Expression, tree: &Expr) -> Compiled {
        as_time_for(value, self.operand(tree)?, tree)
    }

    fn list(&mut self, value: &Expr, items: &[Expr]) -> Compiled {
        if items.iter().all(|item| matches!(item, Expr::Value(_))) {
            refuse_quoted_name(value)?;
        }
        let value = self.operand(value)?;
        let items: Vec<_> =
            items.iter().map(|item| self.compared_with(&value, item)).collect::<Compiled<_>>()?;
        let list = (items.len() > SHORT_LIST).then(|| List::new(items.iter().map(Expression::constant)));
        Ok(match list.flatten() {
            Some(list) => Test::InList(value, Arc::new(list)).into(),
            None => Test::In(value, items).into(),
        })
    }

    fn matches(
        &mut self,
        value: &Expr,
        pattern: &Expr,
        build: impl Fn(&str, Place) -> Compiled<Pattern>,
    ) -> Compiled {
        refuse_quoted_name(value)?;
        let (value, place) = (self.operand(value)?, place(pattern));
        let text = self.operand(pattern)?;
        let text = text
            .constant()
            .and_then(|text| text.with_text(|text| String::from_utf8_lossy(text).into_owned()));
        let Some(text) = text else {
            let hint = "put it in 'quotes'; contains, starts_with and ends_with can compare two fields";
            return Err(place.error("a pattern has to be a string", hint));
        };
        let pattern = build(&text, place)?;
        self.pattern_bytes += pattern.memory_bytes();
        if self.pattern_bytes > MAX_PATTERN_BYTES {
            return Err(place.error("the patterns need more than 64 MiB", "use fewer, or simpler ones"));
        }
        Ok(Test::Matches(value, pattern).into())
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Compiled {
        let operand = operand.map(|operand| self.expression(operand).map(Box::new)).transpose()?;
        let branches = branches.iter().map(|branch| {
            let when = match &operand {
                Some(operand) => self.compared_with(operand, &branch.condition)?,
                None => self.condition(&branch.condition)?,
            };
            Ok([when, self.expression(&branch.result)?])
        });
        let branches = branches.collect::<Compiled<_>>()?;
        let otherwise =
            otherwise.map_or(Ok(Expression::Constant(Scalar::Null)), |tree| self.expression(tree))?;
        Ok(Expression::Case { operand, branches, otherwise: Box::new(otherwise) })
    }

    fn call(&mut self, call: &ast::Function, at: Place) -> Compiled {
        let name = call.name.0.first().and_then(|part| part.as_ident()).map_or("", |name| &name.value);
        let (function, example) =
            Function::named(name).ok_or_else(|| at.error("there is no such function", QUOTES))?;
        let wrong = || at.error("the function has the wrong arguments", format!("write {name}({example})"));
        let FunctionArguments::List(list) = &call.args else { return Err(wrong()) };
        let trees = list.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Ok(tree),
            _ => Err(wrong()),
        });
        let trees: Vec<_> = trees.collect::<Compiled<_>>()?;
        let is_plain = list.clauses.is_empty() && matches!(call.parameters, FunctionArguments::None);
        if !is_plain || !function.argument_counts().contains(&trees.len()) {
            return Err(wrong());
        }
        Ok(match function {
            Function::Now => Expression::Now,
            Function::Unary(function) => Expression::Unary(function, Box::new(self.expression(trees[0])?)),
            Function::Search(search) => self.search(search, trees[0], trees[1])?,
            Function::Coalesce => {
                Expression::Coalesce(trees.iter().map(|tree| self.expression(tree)).collect::<Compiled<_>>()?)
            }
            Function::InCidr => {
                let networks = trees[1..].iter().map(|tree| self.network(tree)).collect::<Compiled<_>>()?;
                Test::InNetworks(self.expression(trees[0])?, networks).into()
            }
        })
    }

    fn search(&mut self, search: Search, text: &Expr, part: &Expr) -> Compiled {
        let (text, part) = (self.expression(text)?, self.expression(part)?);
        Ok(match (search, part.constant().and_then(Scalar::bytes)) {
            (Search::Contains, Some(part)) => Test::Matches(text, Pattern::containing(part)),
            _ => Test::Search(search, text, part),
        }
        .into())
    }

    fn network(&mut self, tree: &Expr) -> Compiled<Network> {
        let network = self.expression(tree)?.constant().and_then(Scalar::bytes).and_then(Network::parse);
        network.ok_or_else(|| {
            place(tree).error("this is not a network", "write one such as '10.0.0.0/8' or 'fd00::/8'")
        })
    }
}

/// Works out now what reads nothing from an event.
fn fold(expression: Expression) -> Expression {
    let operands = expression.operands();
    if operands.is_empty() || operands.iter().any(|operand| operand.constant().is_none()) {
        return expression;
    }
    Expression::Constant(expression.value(&Context::default()).into_owned())
}

fn negate(negated: bool, expression: Expression) -> Expression {
    if negated { Test::Not(fold(expression)).into() } else { expression }
}

/// Lists the operands of a chain such as `a or b or c`, whose tree is too deep for recursion.
fn flatten<T>(mut tree: &Expr, link: impl Fn(&BinaryOperator) -> Option<T>) -> (&Expr, Vec<(T, &Expr)>) {
    let mut rest = Vec::new();
    while let Expr::BinaryOp { left, op, right } = tree
        && let Some(link) = link(op)
    {
        rest.push((link, &**right));
        tree = left;
    }
    rest.reverse();
    (tree, rest)
}

fn without_brackets(mut tree: &Expr) -> &Expr {
    while let Expr::Nested(inner) = tree {
        tree = inner;
    }
    tree
}

/// The first and the last operand, if `tree` is a comparison of any kind.
fn compared(tree: &Expr) -> Option<(&Expr, Option<&Expr>)> {
    match tree {
        Expr::BinaryOp { left, op, right } => comparison(op).map(|_| (&**left, Some(&**right))),
        Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::Between { expr: left, high: right, .. }
        | Expr::Like { expr: left, pattern: right, .. }
        | Expr::ILike { expr: left, pattern: right, .. }
        | Expr::RLike { expr: left, pattern: right, .. } => Some((left, Some(right))),
        Expr::In { expr: value, .. }
        | Expr::IsNull(value)
        | Expr::IsNotNull(value)
        | Expr::IsTrue(value)
        | Expr::IsNotTrue(value)
        | Expr::IsFalse(value)
        | Expr::IsNotFalse(value) => Some((value, None)),
        _ => None,
    }
}

/// Where the first name or value of `tree` is. sqlparser's own `span` would recurse through a whole chain.
fn place(mut tree: &Expr) -> Place {
    loop {
        tree = match tree {
            Expr::Identifier(name) => return name.span.start.into(),
            Expr::Value(value) => return value.span.start.into(),
            Expr::Function(call) => return call.name.span().start.into(),
            Expr::Case { case_token, .. } => return case_token.0.span.start.into(),
            Expr::Nested(first) | Expr::UnaryOp { expr: first, .. } | Expr::BinaryOp { left: first, .. } => {
                first
            }
            Expr::Prefixed { value, .. } => value,
            Expr::Tuple(items) if !items.is_empty() => &items[0],
            _ => match compared(tree) {
                Some((first, _)) => first,
                None => return Place::START,
            },
        };
    }
}

fn operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Plus => Operator::Add,
        BinaryOperator::Minus => Operator::Subtract,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Remainder,
        BinaryOperator::StringConcat => Operator::Concatenate,
        _ => return None,
    })
}

fn comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::LessOrEqual,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

fn constant(value: &Value, place: Place) -> Compiled<Scalar<'static>> {
    Ok(match value {
        Value::Null => Scalar::Null,
        Value::Boolean(value) => Scalar::Bool(*value),
        Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) => {
            Scalar::Text(text.clone().into_bytes().into())
        }
        Value::Number(text, _) => match parse_number(text.as_bytes()) {
            Scalar::Null => return Err(place.error("this number is malformed or too large", QUOTES)),
            number => number,
        },
        _ => return Err(place.error("this is not a value", QUOTES)),
    })
}

fn escape_character(tree: &Expr) -> Compiled<char> {
    let text = if let Expr::Value(value) = tree { value.value.clone().into_string() } else { None };
    let letter = text.and_then(|text| text.parse().ok());
    letter
        .ok_or_else(|| place(tree).error("the escape is not one character", "write like '100!%' escape '!'"))
}

/// Reads `value` as a time now, if it is a constant that is compared with a time.
fn as_time_for(other: &Expression, value: Expression, tree: &Expr) -> Compiled {
    match value
        .constant()
        .filter(|constant| is_time(other) && **constant != Scalar::Null)
        .map(Scalar::to_time)
    {
        None => Ok(value),
        Some(Some(time)) => Ok(Expression::Constant(Scalar::Time(time))),
        Some(None) => Err(place(tree).error(
            "this is not a time",
            "write '2027-01-02 10:00' for local time, '2027-01-02T10:00:00+01:00', or now() - interval '5 minutes'",
        )),
    }
}

fn is_time(expression: &Expression) -> bool {
    match expression {
        Expression::Now => true,
        Expression::Name(name) => matches!(name.kind(), Kind::Time | Kind::Received),
        Expression::Chain(first, rest) => {
            let is_shift = |(operator, operand): &(Operator, Expression)| {
                matches!(operator, Operator::Add | Operator::Subtract)
                    && operand.constant().and_then(Scalar::nanos).is_some()
            };
            is_time(first) && rest.iter().all(is_shift)
        }
        _ => false,
    }
}

/// Other SQL dialects quote names with double quotes. Here `"level" = 'ERROR'` would never be true.
fn refuse_quoted_name(tree: &Expr) -> Compiled<()> {
    match tree {
        Expr::Value(value) if matches!(value.value, Value::DoubleQuotedString(_)) => {
            Err(place(tree)
                .error("double quotes make a string, and not a name", "put the name in `backticks`"))
        }
        _ => Ok(()),
    }
}

fn concatenation_as_or(right: &Expr) -> ConditionError {
    place(right).error("the || before this joins text", "write or to join conditions")
}

fn unsupported(tree: &Expr) -> ConditionError {
    place(tree).error("conditions do not have this part of SQL", QUOTES)
}
