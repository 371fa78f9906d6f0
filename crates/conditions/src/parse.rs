//! Runs sqlparser on a condition, and explains its errors.

use std::thread;

use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token};

use crate::ConditionError;
use crate::compile::{self, MAX_DEPTH};
use crate::error::Place;
use crate::filter::Filter;
use crate::tokens::{self, ConditionDialect, QUOTES};

const MAX_BYTES: usize = 1 << 20;
/// sqlparser's frames are large, and its tree, which it drops by recursion, is as deep as a chain is long. The
/// limits keep both within this, even without optimisation. Only the pages that are touched take memory.
const STACK_BYTES: usize = 64 << 20;

pub(crate) fn parse(text: &str) -> Result<Filter, ConditionError> {
    if text.len() > MAX_BYTES {
        let hint = "use a rule's lookup for so long a list";
        return Err(Place::START.error("the condition is longer than 1 MiB", hint));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("condition".to_owned()).stack_size(STACK_BYTES);
        #[allow(clippy::disallowed_methods, reason = "it needs a stack of its own size, and logs nothing")]
        let parser = builder.spawn_scoped(scope, || parse_here(text)).map_err(|error| {
            Place::START
                .error(format!("cannot start a thread to parse with ({error})"), "check the process's limits")
        })?;
        parser.join().unwrap_or_else(|_| Err(Place::START.error("the parser failed", "write it another way")))
    })
}

fn parse_here(text: &str) -> Result<Filter, ConditionError> {
    let tokens = tokens::read(text)?;
    let Some(end) = tokens.last().map(|last| Place::from(last.span.end)) else {
        return Err(Place::START.error("the condition is empty", "write one such as status >= 500"));
    };
    let mut parser =
        Parser::new(&ConditionDialect).with_recursion_limit(MAX_DEPTH + 8).with_tokens_with_locations(tokens);
    let parsed = parser.parse_expr();
    let next = parser.peek_token();
    let place = if next.token == Token::EOF { end } else { next.span.start.into() };
    match (parsed, next.token) {
        (Ok(tree), Token::EOF) => Ok(Filter::new(compile::compile(&tree)?, true)),
        (Ok(_), Token::RParen) => {
            Err(place.error("this ) closes nothing", "remove it, or add a ( before it"))
        }
        (Ok(_), _) => Err(place
            .error("the condition ends before this", format!("join conditions with AND or OR, {QUOTES}"))),
        (Err(ParserError::RecursionLimitExceeded), _) => Err(compile::too_deep(place)),
        (Err(ParserError::ParserError(message) | ParserError::TokenizerError(message)), _) => {
            Err(explain(&message, if message.ends_with("found: EOF") { end } else { place }))
        }
    }
}

/// sqlparser's message repeats the token that it found, so only what it expected, and where, are taken from it.
fn explain(message: &str, fallback: Place) -> ConditionError {
    let location = message.rsplit_once(" at Line: ").and_then(|(_, numbers)| {
        let (line, column) = numbers.split_once(", Column: ")?;
        Some(Location::new(line.parse().ok()?, column.parse().ok()?))
    });
    let place = location.map_or(fallback, Place::from);
    let expected = message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found"));
    let (cause, hint) = match expected.map_or("", |(expected, _)| expected) {
        "an expression" => return tokens::missing_value(place),
        ")" => ("a ) is missing", "close each (, and put a comma between the items of a list"),
        "(" => ("a ( is missing", "write a list as in (1, 2)"),
        "AND" => ("an and is missing", "write x between 1 and 2"),
        "WHEN" | "THEN" | "END" => {
            ("the case is not complete", "write case when x = 1 then 'a' else 'b' end")
        }
        other if other.contains("after IS") => (
            "this cannot follow is",
            "write is null, is true, is false or is distinct from, or compare with =",
        ),
        _ => ("this does not belong here", QUOTES),
    };
    place.error(cause, hint)
}
