//! What tells a rule from the others from one run to the next, wherever it is in the list.

use std::collections::HashSet;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::{FieldType, Rule, SetValue};

/// The settings that only say which events a rule is for, or how another setting acts.
const NOT_ACTIONS: [&str; 4] = ["sources", "where", "from", "sample_by"];

/// How a rule is known in saved counts and reports. It shows none of the rule's values, which may be secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleIdentity {
    /// The rule's name, or else a hash of its settings. No other rule of the set has it: of several rules that
    /// are alike, the second ends in `-2`, and so on.
    pub id: String,
    /// What it does, such as `set` and `drop`.
    pub actions: Vec<&'static str>,
}

pub(crate) fn identify(rules: &[Rule]) -> Vec<RuleIdentity> {
    let mut taken: HashSet<_> = rules.iter().filter_map(|rule| rule.name.clone()).collect();
    let identity = |rule: &Rule| {
        let settings = settings(rule);
        let id = rule.name.clone().unwrap_or_else(|| {
            let hash = format!("{:08x}", xxh3_64(json!(settings).to_string().as_bytes()) as u32);
            let mut ids = std::iter::once(hash.clone()).chain((2u64..).map(|copy| format!("{hash}-{copy}")));
            ids.find(|id| taken.insert(id.clone())).unwrap_or_default()
        });
        let actions = settings.iter().map(|(key, _)| *key).filter(|key| !NOT_ACTIONS.contains(key));
        RuleIdentity { id, actions: actions.collect() }
    };
    rules.iter().map(identity).collect()
}

/// The settings that are given. Their hash is saved, so a new kind of setting must not change it for other rules.
fn settings(rule: &Rule) -> Vec<(&'static str, Value)> {
    let Rule {
        name: _,
        sources,
        condition,
        parse,
        from,
        lookup,
        rename,
        types,
        set,
        remove,
        redact,
        sample,
        sample_by,
        drop,
    } = rule;
    let type_name = |to: &FieldType| match to {
        FieldType::Integer => "integer",
        FieldType::Float => "float",
        FieldType::Boolean => "boolean",
        FieldType::String => "string",
    };
    let value = |value: &SetValue| match value {
        SetValue::Template(template) => json!(template.to_string()),
        SetValue::Integer(number) => json!(number),
        SetValue::Float(number) => json!(number),
        SetValue::Boolean(flag) => json!(flag),
    };
    // The folder is left out, because it depends on where the config is read from.
    let lookup = lookup
        .as_ref()
        .map(|it| (it.file.file_name().map(|name| name.to_string_lossy()), &it.key, &it.column));
    let all = [
        ("sources", json!(sources)),
        ("where", json!(condition.as_ref().map(ToString::to_string))),
        ("parse", json!(parse)),
        ("from", json!(from)),
        ("lookup", json!(lookup)),
        ("rename", rename.iter().map(|pair| json!(pair)).collect()),
        ("types", types.iter().map(|(name, to)| json!([name, type_name(to)])).collect()),
        ("set", set.iter().map(|(name, to)| json!([name, value(to)])).collect()),
        ("remove", json!(remove)),
        ("redact", redact.iter().map(|it| json!([it.pattern, it.replacement])).collect()),
        ("sample", json!(sample)),
        ("sample_by", json!(sample_by)),
        ("drop", json!(drop.then_some(true))),
    ];
    all.into_iter().filter(|(_, value)| !value.is_null() && *value != json!([])).collect()
}
