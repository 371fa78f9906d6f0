//! The `[[rule]]` section.

use std::path::Path;

use fishweir_rules::{Rule, RuleError, RuleSet};
use serde::Deserialize;

use crate::document::{Keys, Value};
use crate::error::{Invalid, Result};
use crate::{SourceConfig, source, values};

pub(crate) fn read(table: Value<'_>, folder: &Path) -> Result<Rule> {
    let mut keys = Keys::of(table, folder).map_err(|_| Invalid::new("expected a [[rule]] table"))?;
    let mut rule = Rule {
        name: keys.section("name", Option::deserialize),
        sources: keys.section("sources", source::read_names),
        condition: keys.section("where", Option::deserialize),
        parse: keys.section("parse", Option::deserialize),
        from: keys.section("from", Option::deserialize),
        lookup: keys.section("lookup", Option::deserialize),
        rename: keys.section("rename", Value::by_dotted_key),
        types: keys.section("types", Value::by_dotted_key),
        set: keys.section("set", Value::by_dotted_key),
        remove: keys.section("remove", values::list),
        redact: keys.section("redact", values::redactions),
        sample: keys.section("sample", Option::deserialize),
        sample_by: keys.section("sample_by", Option::deserialize),
        drop: keys.section("drop", |drop| {
            let hint = "expected true or false; pick the events with `where`, as in where = \"message regexp '^DEBUG'\"";
            bool::deserialize(drop).map_err(|_| Invalid::new(hint))
        }),
    };
    keys.finish()?;
    if let Some(lookup) = &mut rule.lookup {
        lookup.file = values::resolve(folder, &lookup.file);
    }
    Ok(rule)
}

/// Checks and compiles the rules, and reads their lookup files.
pub(crate) fn compile(rules: &[Rule], sources: &[SourceConfig]) -> Result<RuleSet> {
    let with_inputs = |(index, rule): (usize, &Rule)| {
        let sources = source::input_names(sources, &rule.sources).map_err(|it| it.item("rule", index))?;
        Ok(Rule { sources, ..rule.clone() })
    };
    let rules = rules.iter().enumerate().map(with_inputs).collect::<Result<Vec<_>>>()?;
    RuleSet::new(&rules).map_err(|RuleError { rule, key, item, cause, .. }| {
        let invalid = item.into_iter().fold(Invalid::new(cause), Invalid::index);
        key.into_iter().fold(invalid, Invalid::key).item("rule", rule)
    })
}
