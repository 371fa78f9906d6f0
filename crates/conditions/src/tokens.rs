//! Turns a condition's text into the tokens that the parser may see.
//!
//! sqlparser knows far more SQL than conditions have, and a thousand keywords that are also names of fields, such
//! as `user`, `time` and `index`. So every word but the few keywords of conditions is passed on as a quoted name,
//! and every other kind of token is refused here, with a hint.

use std::iter::Peekable;

use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use crate::error::Place;
use crate::function::Function;
use crate::{ConditionError, time};

const MAX_TOKENS: usize = 100_000;
pub(crate) const QUOTES: &str = "put text in 'quotes', and an odd name in `backticks`";

#[derive(Debug)]
pub(crate) struct ConditionDialect;

impl Dialect for ConditionDialect {
    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || matches!(letter, '_' | '@')
    }

    /// A name with dots is one word, so that its parts may be numbers or keywords.
    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || matches!(letter, '_' | '@' | '$' | '.')
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '`'
    }

    /// Otherwise a mistake inside `not (` is parsed again as a call, which doubles the time with each level.
    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        true
    }
}

/// Splits SQL into sqlparser's tokens, without white space and comments. A name is one token, even if it has parts as
/// ``headers.`user-agent` `` has.
///
/// # Errors
///
/// If a string, a backtick or a comment is not closed.
pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, ConditionError> {
    let mut tokens = Tokenizer::new(&ConditionDialect, text).tokenize_with_location().map_err(|error| {
        let place = Place::from(error.location);
        match error.message.to_lowercase() {
            message if message.contains("unterminated") => place
                .error("a string is not closed", "end it with the same quote, and double a quote inside it"),
            message if message.contains("delimiter") => place.error("a backtick is not closed", QUOTES),
            message if message.contains("comment") => {
                place.error("a comment is not closed", "end it with */")
            }
            _ => place.error("this cannot be read", QUOTES),
        }
    })?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    tokens.dedup_by(|next, last| join(last, next));
    Ok(tokens)
}

/// Adds `next` to the name `last`, if it is a part of it.
fn join(last: &mut TokenWithSpan, next: &TokenWithSpan) -> bool {
    match (&mut last.token, &next.token) {
        _ if last.span.end != next.span.start => return false,
        (Token::Word(name), Token::Period) => name.value.push('.'),
        (Token::Word(name), Token::Word(part)) if name.value.ends_with('.') => {
            name.value.push_str(&part.value)
        }
        _ => return false,
    }
    last.span.end = next.span.end;
    true
}

pub(crate) fn read(text: &str) -> Result<Vec<TokenWithSpan>, ConditionError> {
    let tokens = tokenize(text)?;
    if let Some(token) = tokens.get(MAX_TOKENS) {
        let cause = "the condition has more than 100,000 words and symbols";
        return Err(Place::from(token.span.start).error(cause, "use a rule's lookup for so long a list"));
    }
    if let Some(date) = tokens.windows(5).find(|it| is_date(it)) {
        let hint = "put it in quotes, as in '2027-01-02', or put spaces around the signs of a sum";
        return Err(Place::from(date[0].span.start).error("a date without quotes would be a number", hint));
    }
    let mut reader = Reader { input: tokens.into_iter().peekable(), output: Vec::new() };
    while let Some(token) = reader.input.next() {
        if !reader.is_type_of_time(&token.token) {
            let token = reader.convert(token)?;
            reader.output.push(token);
        }
    }
    Ok(reader.output)
}

/// Whether these are three numbers with a year at either end, as in `2027-01-02` or `1/2/2027`.
fn is_date(tokens: &[TokenWithSpan]) -> bool {
    let digits = |at: usize| if let Token::Number(text, _) = &tokens[at].token { text.len() } else { 0 };
    matches!([0, 2, 4].map(digits), [4, 1 | 2, 1 | 2] | [1 | 2, 1 | 2, 4])
        && matches!(tokens[1].token, Token::Minus | Token::Div)
        && tokens[1].token == tokens[3].token
        && tokens.windows(2).all(|pair| pair[0].span.end == pair[1].span.start)
}

pub(crate) fn missing_value(place: Place) -> ConditionError {
    place.error("a value is missing", QUOTES)
}

struct Reader {
    input: Peekable<std::vec::IntoIter<TokenWithSpan>>,
    output: Vec<TokenWithSpan>,
}

impl Reader {
    fn convert(
        &mut self,
        TokenWithSpan { token, span }: TokenWithSpan,
    ) -> Result<TokenWithSpan, ConditionError> {
        let place = Place::from(span.start);
        let touching = self.input.peek().filter(|next| next.span.start == span.end).map(|next| &next.token);
        if let Some((cause, hint)) = mistake(&token, touching) {
            return Err(place.error(cause, hint));
        }
        let token = match token {
            Token::DoubleEq => Token::Eq,
            Token::Word(word)
                if word.keyword == Keyword::SELECT && self.starts_brackets() && self.is_before_value() =>
            {
                return Err(
                    place.error("a condition cannot have a select", "list the values, as in x in (1, 2)")
                );
            }
            Token::Word(word)
                if word.keyword == Keyword::WHERE && self.output.is_empty() && self.is_before_value() =>
            {
                return Err(place.error("a condition does not begin with where", "leave that word out"));
            }
            Token::Word(word) if word.keyword == Keyword::INTERVAL && self.is_before_literal() => {
                self.interval(place)?
            }
            Token::Word(word) if self.lacks_value_before(word.keyword) => return Err(missing_value(place)),
            Token::Word(word) if self.is_keyword(word.keyword) => Token::Word(word),
            Token::Word(Word { value, .. }) => {
                if !self.follows_value()
                    && self.next_token() == Some(&Token::LParen)
                    && Function::named(&value).is_none()
                {
                    return Err(
                        place.error("there is no such function", format!("use {}", Function::names()))
                    );
                }
                Token::make_word(&value, Some('`'))
            }
            other => other,
        };
        Ok(TokenWithSpan { token, span })
    }

    /// Words such as `from` and `end` are common names of fields, so they are keywords only where no name can be.
    fn is_keyword(&self, keyword: Keyword) -> bool {
        use Keyword::*;
        match keyword {
            AND | OR | NOT | IS | NULL | TRUE | FALSE | IN | BETWEEN | LIKE | ILIKE | REGEXP | RLIKE => true,
            CASE | WHEN | THEN | ELSE => true,
            END | ESCAPE => self.follows_value(),
            DISTINCT => matches!(self.last_keywords(), [_, IS] | [IS, NOT]),
            FROM => self.last_keywords()[1] == DISTINCT,
            _ => false,
        }
    }

    fn lacks_value_before(&self, keyword: Keyword) -> bool {
        use Keyword::*;
        let needs_value = match keyword {
            AND | OR | IS | THEN | ELSE => true,
            IN | BETWEEN | LIKE | ILIKE | REGEXP | RLIKE => self.last_keywords()[1] != NOT,
            // sqlparser would pass over this null.
            NULL => matches!(self.last_keywords()[1], REGEXP | RLIKE),
            WHEN => self.last_keywords()[1] != CASE,
            _ => false,
        };
        needs_value && !self.follows_value()
    }

    /// The keywords of the last two tokens, in order.
    fn last_keywords(&self) -> [Keyword; 2] {
        [1, 0].map(|back| match self.output.iter().nth_back(back).map(|token| &token.token) {
            Some(Token::Word(word)) => word.keyword,
            _ => Keyword::NoKeyword,
        })
    }

    /// In `timestamp '2027-01-02'` the type adds nothing, as a string is read as a time where one is needed.
    fn is_type_of_time(&mut self, token: &Token) -> bool {
        matches!(token, Token::Word(word) if matches!(word.keyword, Keyword::TIMESTAMP | Keyword::DATE))
            && matches!(self.next_token(), Some(Token::SingleQuotedString(_)))
    }

    fn starts_brackets(&self) -> bool {
        self.output.last().is_none_or(|last| last.token == Token::LParen)
    }

    fn follows_value(&self) -> bool {
        use Keyword::{END, FALSE, NULL, NoKeyword, TRUE};
        self.output.last().is_some_and(|last| match &last.token {
            Token::Word(word) => matches!(word.keyword, NoKeyword | NULL | TRUE | FALSE | END),
            other => *other == Token::RParen || literal(other).is_some(),
        })
    }

    fn next_token(&mut self) -> Option<&Token> {
        self.input.peek().map(|next| &next.token)
    }

    fn is_before_literal(&mut self) -> bool {
        self.next_token().and_then(literal).is_some()
    }

    fn is_before_value(&mut self) -> bool {
        use Keyword::{AND, BETWEEN, ILIKE, IN, IS, LIKE, NOT, OR, REGEXP};
        match self.next_token() {
            Some(Token::Word(word)) => {
                ![AND, BETWEEN, ILIKE, IN, IS, LIKE, NOT, OR, REGEXP].contains(&word.keyword)
            }
            Some(Token::Mul | Token::LParen) => true,
            _ => self.is_before_literal(),
        }
    }

    /// Reads `'5 minutes'`, `'5' minute` or `5 minutes` as a number of seconds.
    fn interval(&mut self, place: Place) -> Result<Token, ConditionError> {
        let mut text =
            self.input.next().and_then(|next| literal(&next.token).map(String::from)).unwrap_or_default();
        if !text.contains(char::is_alphabetic)
            && let Some(Token::Word(unit)) = self.input.next().map(|next| next.token)
        {
            text.push_str(&unit.value);
        }
        let hint = "write it as interval '5 minutes', in units from nanoseconds to weeks";
        let seconds =
            time::interval_seconds(&text).ok_or_else(|| place.error("this is not an interval", hint))?;
        Ok(Token::Number(seconds, false))
    }
}

fn literal(token: &Token) -> Option<&str> {
    match token {
        Token::Number(text, _) | Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => {
            Some(text)
        }
        _ => None,
    }
}

/// What is wrong with `token`, and a hint. `touching` is the next token, if there is no space between them.
fn mistake(token: &Token, touching: Option<&Token>) -> Option<(&'static str, &'static str)> {
    use Token::*;
    const REGEX: (&str, &str) =
        ("this is not how to match a pattern", "write regexp or not regexp, and the pattern in quotes");
    Some(match (token, touching) {
        (Eq, Some(Tilde))
        | (Tilde | TildeAsterisk | ExclamationMarkTilde | ExclamationMarkTildeAsterisk, _) => REGEX,
        (DoubleEq | Neq, Some(Eq)) => ("this has one = too many", "write = or !="),
        (Eq, Some(Lt)) | (RArrow, _) => ("this comparison is the wrong way round", "write <= or >="),
        (Overlap | Ampersand, _) => ("& and && are not operators", "write and"),
        (Pipe, _) => ("| is not an operator", "write or"),
        (ExclamationMark | DoubleExclamationMark, _) => ("! is not an operator", "write not"),
        (Spaceship, _) => ("<=> is not an operator", "write is not distinct from"),
        (Arrow | LongArrow | LBracket | Period, _) => {
            ("this is not how to write a path or a list", "write a path as user.tags.0, and a list as (1, 2)")
        }
        (LBrace | RBrace, _) => ("a condition has no braces", "write the name alone"),
        (Colon, _) => {
            ("a colon is not an operator", "compare with =, and put a time or other text in 'quotes'")
        }
        (SemiColon, _) => ("a condition has no semicolon", "leave it out"),
        (Char('‘' | '’' | '“' | '”'), _) => ("this quote is curly", "write a straight ' instead"),
        (Placeholder(_), _) => ("a condition has no variables", "write the value itself"),
        (Number(..), Some(Number(..) | Period)) | (Number(_, true) | HexStringLiteral(_), _) => {
            ("this is not a decimal number", "put an address or other text in 'quotes'")
        }
        (Word(_) | Number(..) | SingleQuotedString(_) | DoubleQuotedString(_), _) => return None,
        (Eq | DoubleEq | Neq | Lt | LtEq | Gt | GtEq | LParen | RParen | Comma, _) => return None,
        (Plus | Minus | Mul | Div | Mod | StringConcat, _) => return None,
        _ => ("this has no meaning in a condition", QUOTES),
    })
}
