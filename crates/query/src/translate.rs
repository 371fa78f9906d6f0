//! Changes what is left of a query, so that SQLite reads it as it was meant.

use fishweir_conditions::{Scalar, interval_seconds};
use fishweir_event::Timestamp;

use crate::QueryError;
use crate::rewrite::{Edits, quoted_name, quoted_text};
use crate::syntax::{self, Kind, Node, QUOTES, is_query, range_of};

/// Splits a name that begins with a table's.
pub(crate) fn qualified<'a>(name: &'a str, table_aliases: &[String]) -> Option<(&'a str, &'a str)> {
    name.split_once('.').filter(|(table, _)| table_aliases.iter().any(|it| it.eq_ignore_ascii_case(table)))
}

pub(crate) struct Translator<'a> {
    pub(crate) text: &'a str,
    pub(crate) table_aliases: &'a [String],
    pub(crate) edits: &'a mut Edits,
}

impl Translator<'_> {
    pub(crate) fn translate(mut self, nodes: &[Node]) -> Result<(), QueryError> {
        self.refuse_names_in_double_quotes(nodes)?;
        self.calculate_with_times(nodes);
        self.compare_times_as_times(nodes);
        self.keep_text_out_of_aggregates(nodes);
        self.respell(nodes);
        Ok(())
    }

    /// Other databases take `select "user-agent"` for a name. Here it would be the same string in every row.
    fn refuse_names_in_double_quotes(&self, nodes: &[Node]) -> Result<(), QueryError> {
        let queries = syntax::levels(nodes).into_iter().filter(|level| is_query(level));
        let results =
            queries.flat_map(|level| level.split(|it| it.is("select distinct by") || it.kind == Kind::Comma));
        let arguments = syntax::calls(nodes).map(|(_, brackets)| match brackets.children() {
            [first, rest @ ..] if first.is("distinct") => rest,
            all => all,
        });
        let is_alone = |part: &&[Node]| part.get(1).is_none_or(|next| matches!(next.kind, Kind::Word(_)));
        let mut starts =
            results.chain(arguments).filter(is_alone).filter_map(|part| Some(part.first()?.range.start));
        match starts.find(|start| self.text[*start..].starts_with('"')) {
            Some(start) => Err(QueryError::at(self.text, start, "this is a string, and not a name", QUOTES)),
            None => Ok(()),
        }
    }

    /// As text, `2027-01-02 10:00` would come before `2027-01-02T09:00Z`.
    fn compare_times_as_times(&mut self, nodes: &[Node]) {
        let compares = |node: &Node| node.kind == Kind::Comparison || node.is("between and");
        for level in syntax::levels(nodes) {
            for (at, node) in level.iter().enumerate() {
                if let Kind::Text(text) = &node.kind
                    && written_time(text).is_some()
                    && (level[..at].last().is_some_and(compares) || level.get(at + 1).is_some_and(compares))
                {
                    // SQLite's functions give UTC and no offset. Against text with no offset, as in
                    // `date(time) = '2027-01-02'`, both sides have to be read alike.
                    let collation =
                        if with_offset_added(text).is_some() { "local_times" } else { "utc_times" };
                    self.edits
                        .replace(node.range.clone(), format!("{} collate {collation}", quoted_text(text)));
                }
            }
        }
    }

    /// A field may be empty, or hold a word. SQLite would average that as zero, and find it greater than any number.
    fn keep_text_out_of_aggregates(&mut self, nodes: &[Node]) {
        for (name, brackets) in syntax::calls(nodes).filter(|(name, _)| name.is("avg max min sum")) {
            let (arguments, (start, end)) = (brackets.children(), (brackets.range.start, brackets.range.end));
            let Some(first) = arguments.first().filter(|_| arguments.iter().all(|it| it.kind != Kind::Comma))
            else {
                continue;
            };
            let opening = start..if first.is("distinct") { first.range.end } else { start + 1 };
            let function = if name.is("avg sum") { "only_numbers" } else { "only_values" };
            self.edits.replace(opening.clone(), format!("{} {function}(", &self.text[opening]));
            self.edits.replace(end - 1..end, "))");
        }
    }

    /// SQLite would subtract only the years in `max(time) - min(time)`, since times are text. A time plus a constant
    /// stays a time, so that it can be compared with others.
    fn calculate_with_times(&mut self, nodes: &[Node]) {
        let text = self.text;
        let is_sign = |node: &Node| matches!(&text[node.range.clone()], "+" | "-");
        let is_time = |nodes: &[Node]| matches!(nodes, [name] if name.is("time received"));
        for level in syntax::levels(nodes) {
            let mut end = 0;
            while let Some(node) = level.get(end) {
                let at = end;
                if let Some((length, seconds)) = interval(&level[at..], text) {
                    end += length;
                    self.edits.replace(range_of(&level[at..end]), format!("({seconds})"));
                    continue;
                }
                let is_call = level.get(at + 1).is_some_and(|next| syntax::is_call(node, next));
                end += 1 + usize::from(is_call);
                let is_known = match &level[at..end] {
                    [_, call] => node.is("now") || (node.is("min max") && is_time(call.children())),
                    alone => is_time(alone),
                };
                let follows_sign = level[..at].last().is_some_and(is_sign);
                let precedes_sign = level.get(end).is_some_and(is_sign);
                let is_value = !node.expects_a_value() && !matches!(node.kind, Kind::Number | Kind::Star);
                let starts_sum = precedes_sign && level[..at].last().is_none_or(|it| !is_operator(it, text));
                let offset = starts_sum.then(|| constant_offset(&level[end..], text)).flatten();
                let offset = offset.filter(|offset| is_known || is_value && offset.has_interval);
                if let Some(Offset { length, sql, .. }) = offset {
                    // Only the start is replaced, since other edits may lie within brackets.
                    let start = match node.kind {
                        Kind::Group(_) => node.range.start..node.range.start + 1,
                        _ => node.range.clone(),
                    };
                    let spelling = self.spelling(node).unwrap_or_else(|| text[start.clone()].to_owned());
                    self.edits.replace(start, format!("add_seconds({spelling}"));
                    self.edits.replace(range_of(&level[end..end + length]), format!(", 0 {sql})"));
                    end += length;
                } else if is_known && (follows_sign || precedes_sign) {
                    let range = range_of(&level[at..end]);
                    self.edits.replace(range.clone(), format!("unixepoch({}, 'subsec')", &text[range]));
                }
            }
        }
    }

    fn respell(&mut self, nodes: &[Node]) {
        for (name, brackets) in syntax::calls(nodes).filter(|(name, _)| name.is("text")) {
            if let [field] = brackets.children()
                && let Some(field) = field.name(self.text)
            {
                self.edits
                    .replace(name.range.start..brackets.range.end, quoted_name(&format!("text({field})")));
            }
        }
        for node in syntax::all(nodes) {
            if let Some(spelling) = self.spelling(node) {
                self.edits.replace(node.range.clone(), spelling);
            }
        }
    }

    /// How SQLite needs `node` to be written, if that may differ.
    fn spelling(&self, node: &Node) -> Option<String> {
        Some(match &node.kind {
            Kind::Name(name) => match qualified(name, self.table_aliases) {
                Some((_, "")) => return None,
                Some((table, rest)) => format!("{}.{}", quoted_name(table), quoted_name(rest)),
                None => quoted_name(name),
            },
            Kind::Text(text) => quoted_text(text),
            // SQLite has no such operators, but it leaves the meaning of these two to a function.
            _ if node.is("ilike") => "match".to_owned(),
            _ if node.is("rlike") => "regexp".to_owned(),
            _ => return None,
        })
    }
}

fn is_operator(node: &Node, text: &str) -> bool {
    matches!(&text[node.range.clone()], "+" | "-" | "*" | "/" | "%")
}

/// If `nodes` begin with an interval, how many of them it takes, and its seconds.
fn interval(nodes: &[Node], text: &str) -> Option<(usize, String)> {
    let [word, count, rest @ ..] = nodes else { return None };
    let count = match &count.kind {
        _ if !word.is("interval") => return None,
        Kind::Text(count) if count.contains(char::is_alphabetic) => {
            return Some((2, interval_seconds(count)?));
        }
        Kind::Text(count) => count.as_str(),
        Kind::Number => &text[count.range.clone()],
        _ => return None,
    };
    Some((3, interval_seconds(&format!("{count}{}", rest.first()?.name(text)?))?))
}

/// The rest of a sum, after its first term.
#[derive(Default)]
struct Offset {
    /// Its number of nodes.
    length: usize,
    sql: String,
    has_interval: bool,
}

/// The operators and operands that `nodes` begin with, if each operand is a number or an interval.
fn constant_offset(nodes: &[Node], text: &str) -> Option<Offset> {
    let is_constant = |node: &Node| match node.kind {
        Kind::Group(_) => text[node.range.clone()].starts_with('('),
        _ => node.kind == Kind::Number || is_operator(node, text),
    };
    let mut offset = Offset::default();
    while let [operator, rest @ ..] = &nodes[offset.length..]
        && is_operator(operator, text)
    {
        let (first, found) = (rest.get(..1)?, interval(rest, text));
        offset.has_interval |= found.is_some();
        let constant = || syntax::all(first).all(is_constant).then(|| (1, text[range_of(first)].to_owned()));
        let (length, operand) = found.or_else(constant).filter(|_| !is_operator(&first[0], text))?;
        offset.sql.extend([&text[operator.range.clone()], " (", &operand, ") "]);
        offset.length += 1 + length;
    }
    Some(offset)
}

/// The time that `text` spells, unless it is a number.
pub(crate) fn written_time(text: &str) -> Option<Timestamp> {
    let text = Scalar::Text(text.as_bytes().into());
    text.to_time().filter(|_| text.to_number() == Scalar::Null)
}

/// Like [`written_time`], but text with no offset is in UTC.
pub(crate) fn sqlite_time(text: &str) -> Option<Timestamp> {
    with_offset_added(text).or_else(|| written_time(text))
}

/// The time that `text` spells in UTC, unless it has an offset of its own.
fn with_offset_added(text: &str) -> Option<Timestamp> {
    ["Z", " 00:00Z"].into_iter().find_map(|rest| written_time(&format!("{}{rest}", text.trim_end())))
}
