//! Splits a query into words, and nests them by their brackets. SQLite does the real parsing.

use std::ops::Range;

use sqlparser::tokenizer::{Location, Token};

use crate::QueryError;

pub(crate) const QUOTES: &str = "put text in 'quotes', and an odd name in `backticks`";
const MAX_DEPTH: usize = 64;

/// SQLite reserves these, but no `select` uses them, so they are names. That also leaves no way to write.
const NEVER_KEYWORDS: &str = "add alter autoincrement check commit constraint create default deferrable delete drop \
                              foreign index insert into nothing primary references returning set table to \
                              transaction unique update";
/// These are names where a value is expected.
const SOMETIMES_KEYWORDS: &str = "end except from group having join limit offset order union using window";
const BEFORE_A_VALUE: &str = "and as between by distinct else having not on or select then when where";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A keyword or a plain name, in lower case.
    Word(String),
    /// A name that SQLite needs in quotes. It is given without its backticks.
    Name(String),
    /// A string in either kind of quotes.
    Text(String),
    Number,
    Comma,
    Star,
    Comparison,
    Symbol,
    /// What is between a pair of brackets, or between `case` and `end`.
    Group(Vec<Node>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) kind: Kind,
    /// Its bytes in the query.
    pub(crate) range: Range<usize>,
}

impl Node {
    /// Whether it is one of `words`, which are separated by spaces.
    pub(crate) fn is(&self, words: &str) -> bool {
        matches!(&self.kind, Kind::Word(word) if words.split(' ').any(|it| it == word))
    }

    pub(crate) fn children(&self) -> &[Node] {
        if let Kind::Group(children) = &self.kind { children } else { &[] }
    }

    /// Its text as a name, in the letter case that it was written in.
    pub(crate) fn name<'a>(&'a self, text: &'a str) -> Option<&'a str> {
        match &self.kind {
            Kind::Word(_) => Some(&text[self.range.clone()]),
            Kind::Name(name) => Some(name),
            _ => None,
        }
    }

    pub(crate) fn expects_a_value(&self) -> bool {
        matches!(self.kind, Kind::Comma | Kind::Comparison | Kind::Symbol) || self.is(BEFORE_A_VALUE)
    }
}

pub(crate) fn is_query(nodes: &[Node]) -> bool {
    nodes.first().is_some_and(|first| first.is("select with"))
}

pub(crate) fn range_of(nodes: &[Node]) -> Range<usize> {
    nodes.first().zip(nodes.last()).map_or(0..0, |(first, last)| first.range.start..last.range.end)
}

/// `nodes`, and the contents of every group within them.
pub(crate) fn levels(nodes: &[Node]) -> Vec<&[Node]> {
    let mut levels = vec![nodes];
    let mut next = 0;
    while let Some(&level) = levels.get(next) {
        levels.extend(level.iter().map(Node::children).filter(|children| !children.is_empty()));
        next += 1;
    }
    levels
}

/// Every node within `nodes`, at any depth.
pub(crate) fn all(nodes: &[Node]) -> impl Iterator<Item = &Node> {
    levels(nodes).into_iter().flatten()
}

/// The name and the brackets of each function call within `nodes`.
pub(crate) fn calls(nodes: &[Node]) -> impl Iterator<Item = (&Node, &Node)> {
    let pairs = levels(nodes).into_iter().flat_map(|level| level.iter().zip(level.iter().skip(1)));
    pairs.filter(|(name, next)| is_call(name, next))
}

pub(crate) fn is_call(name: &Node, next: &Node) -> bool {
    matches!((&name.kind, &next.kind), (Kind::Word(_), Kind::Group(_)))
        && !name.expects_a_value()
        && !name.is("filter from in is join like")
}

/// Turns the tokenizer's lines and columns, which only move forward, into byte offsets.
struct Offsets<'a> {
    rest: std::str::Chars<'a>,
    location: (u64, u64),
    offset: usize,
}

impl<'a> Offsets<'a> {
    fn new(text: &'a str) -> Self {
        Self { rest: text.chars(), location: (1, 1), offset: 0 }
    }

    fn of(&mut self, Location { line, column }: Location) -> usize {
        while self.location < (line, column)
            && let Some(letter) = self.rest.next()
        {
            let (line, column) = self.location;
            self.location = if letter == '\n' { (line + 1, 1) } else { (line, column + 1) };
            self.offset += letter.len_utf8();
        }
        self.offset
    }
}

fn tokens(text: &str) -> Result<Vec<(Token, Range<usize>)>, QueryError> {
    let mut offsets = Offsets::new(text);
    let mut tokens = fishweir_conditions::tokenize(text).map_err(|error| {
        let offset = offsets.of(Location::new(error.line() as u64, error.column() as u64));
        QueryError::at(text, offset, error.cause(), error.hint())
    })?;
    tokens.pop_if(|last| last.token == Token::SemiColon);
    Ok(tokens.into_iter().map(|it| (it.token, offsets.of(it.span.start)..offsets.of(it.span.end))).collect())
}

/// A bracket or a `case` that is not closed yet, with the nodes before it.
struct Open {
    start: usize,
    is_case: bool,
    before: Vec<Node>,
}

pub(crate) fn parse(text: &str) -> Result<Vec<Node>, QueryError> {
    let mut tokens = tokens(text)?.into_iter().peekable();
    let (mut nodes, mut open) = (Vec::<Node>::new(), Vec::<Open>::new());
    while let Some((token, range)) = tokens.next() {
        let refuse = |cause: &str, hint| Err(QueryError::at(text, range.start, cause, hint));
        let is_bracket = matches!(token, Token::LParen | Token::RParen);
        let is_left_bracket = token == Token::LParen;
        if token == Token::SemiColon {
            return refuse("there is more than one statement", "run one select at a time");
        }
        let next = tokens.peek().map_or("", |(_, range)| &text[range.clone()]);
        let node = Node { kind: kind_of(token, &nodes, next), range: range.clone() };
        let is_in_case = open.last().is_some_and(|last| last.is_case);
        if is_left_bracket || node.is("case") {
            if open.len() == MAX_DEPTH {
                return refuse(
                    &format!("it is nested more than {MAX_DEPTH} deep"),
                    "name its parts in a with",
                );
            }
            open.push(Open { start: range.start, is_case: !is_bracket, before: std::mem::take(&mut nodes) });
        } else if is_bracket || (is_in_case && node.is("end")) {
            let Some(Open { start, before, .. }) = open.pop_if(|last| last.is_case != is_bracket) else {
                return refuse("this ) closes nothing", "add a ( before it, or end the case");
            };
            let children = std::mem::replace(&mut nodes, before);
            nodes.push(Node { kind: Kind::Group(children), range: start..range.end });
        } else {
            nodes.push(node);
        }
    }
    match open.last() {
        Some(last) => Err(QueryError::at(text, last.start, "this is not closed", "add a ), or end the case")),
        None => Ok(nodes),
    }
}

fn kind_of(token: Token, before: &[Node], next: &str) -> Kind {
    match token {
        Token::Word(word) if word.quote_style.is_some() || word.value.contains(['.', '@']) => {
            Kind::Name(word.value)
        }
        Token::Word(word) => {
            let node = Node { kind: Kind::Word(word.value.to_ascii_lowercase()), range: 0..0 };
            let is_after = |words| before.last().is_some_and(|last| last.is(words));
            let is_after_comparison = before.last().is_some_and(|last| last.kind == Kind::Comparison);
            let is_after_is =
                is_after("is") || matches!(before, [.., is, not] if is.is("is") && not.is("not"));
            let was_distinct = matches!(before, [.., is, _] if is.is("is not")) && is_after_comparison;
            let is_name = node.is(SOMETIMES_KEYWORDS)
                && before.last().is_none_or(Node::expects_a_value)
                && !next.eq_ignore_ascii_case("by");
            // These two words of `is distinct from` begin no clause.
            if (node.is("distinct") && is_after_is) || (node.is("from") && was_distinct) {
                Kind::Comparison
            } else if is_name || node.is(NEVER_KEYWORDS) {
                Kind::Name(word.value)
            } else {
                node.kind
            }
        }
        Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => Kind::Text(text),
        Token::Number(..) | Token::HexStringLiteral(_) => Kind::Number,
        Token::Comma => Kind::Comma,
        Token::Mul => Kind::Star,
        Token::Eq | Token::DoubleEq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => {
            Kind::Comparison
        }
        _ => Kind::Symbol,
    }
}
