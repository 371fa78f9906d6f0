//! Takes the conditions out of a query, and gives each use of `events` a table of its own.

use std::ops::Range;

use fishweir_conditions::{Condition, ConditionError, Name};

use crate::QueryError;
use crate::column::{Column, Content};
use crate::rewrite::{Edits, Rewritten, quoted_name};
use crate::shortcut::Shortcut;
use crate::syntax::{self, Kind, Node, is_query, range_of};
use crate::translate::{Translator, qualified};

const MAX_TABLES: usize = 64;
/// Each is parsed and run on its own.
const MAX_CONDITIONS: usize = 2000;

const AFTER_FROM: &str = "where group having window order limit";
const JOIN_WORDS: &str = "as cross full inner join left natural on outer right using";
const BETWEEN_EXPRESSIONS: &str =
    "select distinct as when then else where group order by having limit offset asc desc nulls partition";
const COMPARING_WORDS: &str = "between ilike in in_cidr is like regexp rlike";

/// One use of `events`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    /// Only the events that meet all of these are loaded.
    pub(crate) conditions: Vec<Condition>,
    /// The results of the conditions that stand elsewhere, as in `sum(status >= 500)`.
    pub(crate) computed: Vec<Column>,
    /// Part of its `where` is left to SQLite.
    pub(crate) is_filtered_later: bool,
}

pub(crate) fn table_name(number: usize) -> String {
    format!("`events {number}`")
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) rewritten: Rewritten,
    pub(crate) tables: Vec<Table>,
    pub(crate) shortcut: Shortcut,
    /// It has a `*` among its results.
    pub(crate) selects_all: bool,
    /// The names that may stand before a dot and mean a table, in lower case.
    pub(crate) table_aliases: Vec<String>,
    /// Every word that may be a column, with its offset.
    pub(crate) names: Vec<(String, usize)>,
}

impl Plan {
    pub(crate) fn new(text: &str) -> Result<Self, QueryError> {
        let nodes = syntax::parse(text)?;
        if !is_query(&nodes) {
            let start = nodes.first().map_or(0, |first| first.range.start);
            let hint = "a query only reads, as in select count(*) from events";
            return Err(QueryError::at(text, start, "this is not a select", hint));
        }
        let mut planner = Planner::new(text, &nodes);
        planner.query(&nodes)?;
        let shortcut = Shortcut::find(&nodes, text, &planner.tables, &mut planner.edits);
        let Planner { mut edits, tables, table_aliases, .. } = planner;
        Translator { text, table_aliases: &table_aliases, edits: &mut edits }.translate(&nodes)?;
        let is_all = |pair: &[Node]| {
            let is_table = pair[0].name(text).is_some_and(|name| name.ends_with('.'));
            pair[1].kind == Kind::Star
                && (pair[0].is("select distinct") || pair[0].kind == Kind::Comma || is_table)
        };
        Ok(Self {
            rewritten: edits.apply(text, range_of(&nodes)),
            tables,
            shortcut,
            selects_all: syntax::levels(&nodes).iter().any(|level| level.windows(2).any(is_all)),
            table_aliases,
            names: syntax::all(&nodes)
                .filter_map(|it| Some((it.name(text)?.into(), it.range.start)))
                .collect(),
        })
    }
}

/// The table that a `select` reads alone, with no join.
#[derive(Clone, Copy)]
struct Scope<'a> {
    table: usize,
    alias: &'a str,
    /// Names that mean one of the results here, and not a field.
    results: &'a [&'a str],
}

struct Planner<'a> {
    text: &'a str,
    edits: Edits,
    tables: Vec<Table>,
    table_aliases: Vec<String>,
    conditions_tried: usize,
}

impl<'a> Planner<'a> {
    fn new(text: &'a str, nodes: &[Node]) -> Self {
        let selects = syntax::levels(nodes).into_iter().flat_map(selects);
        let joined = selects.flat_map(|select| {
            let from = &select[clause(select, "from")];
            from.split(|node| node.is("join")).flat_map(|part| part.iter().take_while(|node| !node.is("on")))
        });
        let aliases = joined.filter(|node| !node.is(JOIN_WORDS)).filter_map(|node| node.name(text));
        let table_aliases = aliases.map(str::to_ascii_lowercase).collect();
        Self { text, edits: Edits::default(), tables: Vec::new(), table_aliases, conditions_tried: 0 }
    }

    fn query(&mut self, nodes: &[Node]) -> Result<(), QueryError> {
        if let Some(pair) =
            nodes.windows(3).find(|it| it[0].is("events") && it[1].is("as") && is_query(it[2].children()))
        {
            return Err(self.error(&pair[0], "events is the store's name", "give this table another"));
        }
        selects(nodes).try_for_each(|select| self.select(select))
    }

    fn select(&mut self, nodes: &[Node]) -> Result<(), QueryError> {
        let from = clause(nodes, "from");
        let alias = match &nodes[from.clone()] {
            [events] if events.is("events") => Some(events),
            [events, .., alias]
                if events.is("events") && from.len() == 2 + usize::from(nodes[from.start + 1].is("as")) =>
            {
                Some(alias)
            }
            _ => None,
        };
        let table = self.tables.len();
        self.add_tables(&nodes[from.clone()])?;
        let Some(alias) = alias.and_then(|alias| alias.name(self.text)) else {
            return self.expressions(nodes, None);
        };
        let (results, filter) = (&nodes[..from.start - 1], clause(nodes, "where"));
        let scope = Scope { table, alias, results: &[] };
        self.expressions(results, Some(scope))?;
        self.filter(&nodes[filter.clone()], scope)?;
        // The last word of a result is its alias, if it has one.
        let aliased = results.split(|node| node.kind == Kind::Comma).filter(|result| {
            matches!(result, [.., before, _] if !before.is("select distinct") && before.kind != Kind::Comparison)
        });
        let aliases: Vec<_> = aliased.filter_map(|result| result.last()?.name(self.text)).collect();
        self.expressions(&nodes[from.end.max(filter.end)..], Some(Scope { results: &aliases, ..scope }))
    }

    fn add_tables(&mut self, from: &[Node]) -> Result<(), QueryError> {
        for part in from.split(|node| node.is("join") || node.kind == Kind::Comma) {
            let Some(events) = part.first().filter(|first| first.is("events")) else { continue };
            if self.tables.len() == MAX_TABLES {
                let cause = format!("it reads events more than {MAX_TABLES} times");
                return Err(self.error(events, &cause, "read it once, in a with"));
            }
            let has_alias = part.get(1).is_some_and(|next| next.is("as") || !next.is(JOIN_WORDS));
            let alias = if has_alias { "" } else { " as events" };
            self.edits.replace(events.range.clone(), table_name(self.tables.len()) + alias);
            self.tables.push(Table::default());
        }
        Ok(())
    }

    /// Moves a `where` to its table: all of it, or else those of its terms that are conditions.
    fn filter(&mut self, nodes: &[Node], scope: Scope<'_>) -> Result<(), QueryError> {
        if nodes.is_empty() {
            return Ok(());
        }
        match self.condition(nodes, scope)? {
            Some(Ok(condition)) => {
                self.tables[scope.table].conditions.push(condition);
                self.edits.replace(range_of(nodes), "true");
                return Ok(());
            }
            // SQLite would accept some of these mistakes, such as `= null`, and find nothing.
            Some(Err(error)) if !needs_sqlite(nodes) => return Err(self.condition_error(nodes, &error)),
            _ => {}
        }
        match terms(nodes) {
            terms if terms.len() > 1 && !nodes.iter().any(|node| node.is("or")) => {
                terms.into_iter().try_for_each(|term| self.filter(term, scope))
            }
            _ => {
                self.tables[scope.table].is_filtered_later = true;
                self.expressions(nodes, Some(scope))
            }
        }
    }

    fn expressions(&mut self, nodes: &[Node], scope: Option<Scope<'_>>) -> Result<(), QueryError> {
        let mut parts = nodes.split(|node| node.is(BETWEEN_EXPRESSIONS) || node.kind == Kind::Comma);
        parts.try_for_each(|part| self.expression(part, scope))
    }

    /// Makes a column of each condition within `nodes`.
    fn expression(&mut self, nodes: &[Node], scope: Option<Scope<'_>>) -> Result<(), QueryError> {
        let compares = nodes.iter().any(|node| node.kind == Kind::Comparison || node.is(COMPARING_WORDS));
        if let Some(scope) = scope.filter(|_| compares)
            && let Some(Ok(holds)) = self.condition(nodes, scope)?
            && let Ok(fails) = format!("not ({holds}\n)").parse()
        {
            let name = format!("condition {}", self.conditions_tried);
            self.edits.replace(range_of(nodes), quoted_name(&name));
            let text = self.text[range_of(nodes)].to_owned();
            self.tables[scope.table]
                .computed
                .push(Column { name, content: Content::Condition { holds, fails, text } });
            return Ok(());
        }
        match terms(nodes) {
            terms if terms.len() > 1 => terms.into_iter().try_for_each(|term| self.expression(term, scope)),
            _ => nodes.iter().map(Node::children).try_for_each(|children| match is_query(children) {
                true => self.query(children),
                false if children.is_empty() => Ok(()),
                false => self.expressions(children, scope),
            }),
        }
    }

    /// Parses `nodes` as a condition. Returns `None` if they use anything but the events of `scope`.
    fn condition(
        &mut self,
        nodes: &[Node],
        scope: Scope<'_>,
    ) -> Result<Option<Result<Condition, ConditionError>>, QueryError> {
        let mut edits = Edits::default();
        for node in syntax::all(nodes) {
            let Some(name) = node.name(self.text) else { continue };
            match qualified(name, &self.table_aliases) {
                Some((table, rest)) if table.eq_ignore_ascii_case(scope.alias) => {
                    edits.replace(node.range.clone(), quoted_name(rest));
                }
                Some(_) => return Ok(None),
                None if scope.results.iter().any(|it| it.eq_ignore_ascii_case(name)) => return Ok(None),
                None => {}
            }
        }
        self.conditions_tried += 1;
        if self.conditions_tried > MAX_CONDITIONS {
            let cause = format!("it has more than {MAX_CONDITIONS} separate conditions");
            return Err(self.error(&nodes[0], &cause, "split it into several queries"));
        }
        let parsed = edits.apply(self.text, range_of(nodes)).sql.parse::<Condition>();
        let is_own = |name: &&Name| Content::own(name.as_str()).is_some();
        Ok(Some(parsed).filter(|it| !it.as_ref().is_ok_and(|condition| condition.names().iter().any(is_own))))
    }

    fn error(&self, node: &Node, cause: &str, hint: &str) -> QueryError {
        QueryError::at(self.text, node.range.start, cause, hint)
    }

    fn condition_error(&self, nodes: &[Node], error: &ConditionError) -> QueryError {
        let range = range_of(nodes);
        let mut lines = self.text[range.clone()].split_inclusive('\n');
        let above: usize = lines.by_ref().take(error.line() - 1).map(str::len).sum();
        let left: usize = lines.flat_map(str::chars).take(error.column() - 1).map(char::len_utf8).sum();
        QueryError::at(self.text, range.start + above + left, error.cause(), error.hint())
    }
}

fn selects(nodes: &[Node]) -> impl Iterator<Item = &[Node]> {
    nodes.split(|node| node.is("union intersect except"))
}

/// The nodes of one clause of a `select`, without its keyword.
fn clause(nodes: &[Node], keyword: &str) -> Range<usize> {
    let Some(start) = nodes.iter().position(|node| node.is(keyword)).map(|at| at + 1) else { return 0..0 };
    start..start + nodes[start..].iter().take_while(|node| !node.is(AFTER_FROM)).count()
}

/// Splits at each `and` and `or`, except the `and` of a `between`.
fn terms(nodes: &[Node]) -> Vec<&[Node]> {
    let mut is_in_between = false;
    let ends_term = |node: &Node| {
        is_in_between |= node.is("between");
        node.is("or") || (node.is("and") && !std::mem::take(&mut is_in_between))
    };
    nodes.split(ends_term).collect()
}

/// Whether it may use SQL that conditions do not have.
fn needs_sqlite(nodes: &[Node]) -> bool {
    syntax::calls(nodes).next().is_some() || syntax::all(nodes).any(|node| node.is("select glob collate"))
}
