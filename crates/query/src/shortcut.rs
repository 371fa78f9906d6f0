//! Recognises the two common kinds of query that need not give SQLite every event.

use crate::plan::Table;
use crate::rewrite::Edits;
use crate::syntax::{self, Kind, Node};

/// The column that says how many events a row stands for.
pub(crate) const WEIGHT: &str = "`number of events`";

/// Functions of one row, which give the same result each time. Any other rules out a shortcut.
const PLAIN_FUNCTIONS: &str = "abs bucket cast coalesce contains date date_trunc datetime ends_with ifnull iif in_cidr \
                               instr length lower now nullif replace round starts_with strftime substr text trim \
                               unixepoch upper";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortcut {
    None,
    /// It lists events as they come, so reading stops after this many.
    FirstEvents(u64),
    /// It only counts, so events with the same values are loaded as one row with a [`WEIGHT`].
    MergeEqualRows,
}

impl Shortcut {
    /// Adds the edits that the shortcut needs.
    pub(crate) fn find(nodes: &[Node], text: &str, tables: &[Table], edits: &mut Edits) -> Self {
        let has = |words| syntax::all(nodes).filter(|node| node.is(words)).count();
        let from = nodes.iter().skip_while(|node| !node.is("from"));
        let mut from = from.take_while(|node| !node.is("where group order limit"));
        let is_joined = from.any(|node| node.kind == Kind::Comma);
        let [table] = tables else { return Self::None };
        if has("select") != 1 || has("with join over") != 0 || is_joined {
            return Self::None;
        }
        let others: Vec<_> = syntax::calls(nodes).filter(|(name, _)| !name.is(PLAIN_FUNCTIONS)).collect();
        if others.is_empty() && has("group distinct") == 0 {
            return match nodes {
                [.., limit, count] if limit.is("limit") && has("order") == 0 && !table.is_filtered_later => {
                    text[count.range.clone()].parse().map_or(Self::None, Self::FirstEvents)
                }
                _ => Self::None,
            };
        }
        let counts_rows = |(name, brackets): &&(&Node, &Node)| {
            name.is("count") && matches!(brackets.children(), [] | [Node { kind: Kind::Star, .. }])
        };
        let ignores_repeats = |(name, brackets): &&(&Node, &Node)| match brackets.children() {
            [first, ..] if name.is("count") => first.is("distinct"),
            // With two arguments these are not aggregates.
            arguments => name.is("min max") && arguments.iter().all(|node| node.kind != Kind::Comma),
        };
        let selects_all = nodes.iter().any(|node| node.kind == Kind::Star);
        if selects_all || !others.iter().all(|call| counts_rows(&call) || ignores_repeats(&call)) {
            return Self::None;
        }
        for (name, brackets) in others.iter().filter(counts_rows) {
            edits.replace(name.range.start..brackets.range.end, format!("weighted_count({WEIGHT})"));
        }
        Self::MergeEqualRows
    }
}
