//! What the rules so far may have copied where, which `remove` and `redact` follow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use fishweir_conditions::Name;

use crate::assign::Target;
use crate::erase::Reach;
use crate::table::Table;

/// What the steps compiled so far pass on to the next.
#[derive(Default)]
pub(crate) struct Lineage {
    /// Each target of a copy, with the names that its value may have come from.
    copies: BTreeMap<String, (Target, BTreeSet<String>)>,
    /// The names with dots that were copied, which may be parts of a field.
    pub(crate) nested_origins: Vec<Name>,
    /// The earlier names of each renamed field.
    former_names: BTreeMap<String, BTreeSet<String>>,
    /// The fields that were parsed, and whose text so holds other fields' values.
    parsed: BTreeSet<String>,
    /// The fields that `set` or `lookup` made.
    made: BTreeSet<String>,
    /// How many rules sample.
    pub(crate) samples: u64,
    /// The lookup files that have been read, by path and key column.
    pub(crate) tables: BTreeMap<(PathBuf, String), Arc<Table>>,
}

fn key(name: &Name) -> String {
    name.field().map_or_else(|| name.as_str().to_owned(), |field| format!(".{field}"))
}

/// Whether `outer` is `inner`, or an object around it.
fn contains(outer: &str, inner: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Lineage {
    pub(crate) fn parse(&mut self, from: &Name) {
        self.parsed.insert(key(from));
    }

    pub(crate) fn make(&mut self, name: &Name) {
        self.made.insert(key(name));
    }

    pub(crate) fn copy(&mut self, from: &Name, to: &Name, target: &Target) {
        if from.as_str().contains('.') && !self.nested_origins.contains(from) {
            self.nested_origins.push(from.clone());
        }
        let origins = self.origins(from);
        self.copies.entry(key(to)).or_insert_with(|| (target.clone(), BTreeSet::new())).1.extend(origins);
    }

    pub(crate) fn rename(&mut self, from: &Name, to: &Name, target: &Target) {
        if to.field().is_none() || self.copies.contains_key(&key(from)) {
            self.copy(from, to, target);
        }
        let names = self.names(from);
        self.former_names.entry(key(to)).or_default().extend(names);
        for set in [&mut self.parsed, &mut self.made] {
            if set.contains(&key(from)) {
                set.insert(key(to));
            }
        }
    }

    pub(crate) fn is_made(&self, name: &Name) -> bool {
        self.made.contains(&key(name))
    }

    /// Each key that the value of `name` may be written under in a text.
    pub(crate) fn keys(&self, name: &Name) -> Vec<String> {
        self.names(name).iter().filter_map(|name| name.rsplit('.').next()).map(str::to_owned).collect()
    }

    /// What may hold the value of `name`, or of any field if that is `None`, besides the message.
    pub(crate) fn holders(&self, name: Option<&Name>) -> Vec<(Target, Reach)> {
        let names = name.map(|name| self.names(name));
        let mut holders = Vec::new();
        for (target, origins) in self.copies.values() {
            let is_origin = |name: &String| origins.iter().any(|origin| contains(origin, name));
            if names.as_ref().is_none_or(|names| names.iter().any(is_origin)) {
                holders.push((target.clone(), Reach::Anywhere));
            } else if origins.iter().any(|origin| origin == "message" || self.parsed.contains(origin)) {
                holders.push((target.clone(), Reach::KeyOrWord));
            }
        }
        let parsed = self.parsed.iter().filter_map(|name| name.strip_prefix('.'));
        holders.extend(parsed.map(|name| (Target::Field(name.into()), Reach::KeyOrWord)));
        holders
    }

    /// Its name and its former names.
    fn names(&self, name: &Name) -> BTreeSet<String> {
        self.former_names.get(&key(name)).into_iter().flatten().cloned().chain([key(name)]).collect()
    }

    fn origins(&self, name: &Name) -> BTreeSet<String> {
        let copied = self.copies.get(&key(name)).into_iter().flat_map(|(_, origins)| origins).cloned();
        copied.chain(self.names(name)).collect()
    }
}
