//! What the rules so far may have copied where, which `remove` and `redact` follow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use fishweir_conditions::Name;

use crate::assign::Target;
use crate::erase::Reach;
use crate::json::is_index;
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
    /// The names that were converted, renamed or removed, which changes the object around them.
    edited: BTreeSet<String>,
    /// How many rules sample.
    pub(crate) samples: u64,
    /// The lookup files that have been read, by path and key column.
    pub(crate) tables: BTreeMap<(PathBuf, String), Arc<Table>>,
}

fn key(name: &Name) -> String {
    name.field().map_or_else(|| name.as_str().to_owned(), |field| format!(".{field}"))
}

/// The path of `inner` within `outer`, which is empty if they are the same. Either may leave out an array's index.
fn inside(outer: &str, inner: &str) -> Option<String> {
    let mut inner = inner.split('.').peekable();
    for part in outer.split('.') {
        if is_index(part.as_bytes()) {
            if inner.peek().is_some_and(|next| !is_index(next.as_bytes())) {
                continue;
            }
        } else {
            while inner.next_if(|next| is_index(next.as_bytes())).is_some() {}
        }
        inner.next_if_eq(&part)?;
    }
    Some(inner.collect::<Vec<_>>().join("."))
}

/// Whether `outer` is `inner`, or an object around it.
fn contains(outer: &str, inner: &str) -> bool {
    inside(outer, inner).is_some()
}

/// What `name` is called in each of `others`, if it is `outer` or lies in it.
fn rebased<'a>(
    name: &str,
    outer: &str,
    others: &'a BTreeSet<String>,
) -> impl Iterator<Item = String> + use<'a> {
    let rest =
        name.strip_prefix(outer).filter(|rest| rest.is_empty() || rest.starts_with('.')).map(str::to_owned);
    others.iter().filter_map(move |other| Some(format!("{other}{}", rest.as_ref()?)))
}

impl Lineage {
    pub(crate) fn parse(&mut self, from: &Name) {
        self.parsed.insert(key(from));
    }

    pub(crate) fn edit(&mut self, name: &Name) {
        self.edited.extend(self.origins(name));
    }

    /// Whether a member of `name` may have changed, so that a copy of it differs from it.
    pub(crate) fn has_edited_member(&self, name: &Name) -> bool {
        let is_member = |name: &String, other| inside(name, other).is_some_and(|path| !path.is_empty());
        self.names(name).iter().any(|name| self.edited.iter().any(|other| is_member(name, other)))
    }

    /// The path of each member of `name` that was copied, and what may hold it.
    pub(crate) fn member_holders(&self, name: &Name) -> BTreeMap<String, Vec<(Target, Reach)>> {
        let (names, mut members) = (self.names(name), BTreeMap::<_, Vec<_>>::new());
        for (target, origins) in self.copies.values() {
            let paths =
                origins.iter().flat_map(|origin| names.iter().filter_map(|name| inside(name, origin)));
            for path in paths.filter(|path| !path.is_empty()) {
                members.entry(path).or_default().push((target.clone(), Reach::Anywhere));
            }
        }
        members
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
        if to.field().is_none() || self.copies.keys().any(|copy| contains(copy, &key(from))) {
            self.copy(from, to, target);
        }
        self.edit(from);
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
        let name = key(name);
        let former = self.former_names.iter().flat_map(|(outer, names)| rebased(&name, outer, names));
        former.chain([name.clone()]).collect()
    }

    fn origins(&self, name: &Name) -> BTreeSet<String> {
        let own = key(name);
        let copied = self.copies.iter().flat_map(|(outer, (_, origins))| rebased(&own, outer, origins));
        copied.chain(self.names(name)).collect()
    }
}
