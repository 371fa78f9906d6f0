use fishweir_conditions::Name;

use super::{Pass, Scratch};
use crate::assign::{Stored, Target};
use crate::lineage::Lineage;
use crate::{Rule, RuleError};

pub(crate) struct Rename(Vec<Pair>);

struct Pair {
    from: Name,
    path: String,
    to: Target,
}

impl Rename {
    pub(super) fn new(rule: &Rule, lineage: &mut Lineage) -> Result<Self, RuleError> {
        let mut pairs: Vec<Pair> = Vec::new();
        for (from, to) in &rule.rename {
            let is_used_again = rule.rename.values().chain(rule.set.keys()).any(|other| other == from);
            for (key, has_old_name) in
                [("remove", rule.remove.contains(from)), ("types", rule.types.contains_key(from))]
            {
                if has_old_name && !is_used_again {
                    return Err(RuleError::new(
                        key,
                        format!("`{from}` has been renamed by then; write `{to}`"),
                    ));
                }
            }
            let (from, path) = super::field("rename", from)?;
            let (name, to) = super::target("rename", to, pairs.iter().map(|pair| &pair.to))?;
            lineage.rename(&from, &name, &to);
            pairs.push(Pair { from, path, to });
        }
        Ok(Self(pairs))
    }

    /// Reads every value before it writes any, so that two fields can swap names.
    pub(super) fn run(&self, Pass { batch, selected, counts, scratch, .. }: &mut Pass<'_>) {
        let Scratch { assigner, eraser, values, text, .. } = scratch;
        batch.change(selected, |event| {
            values.clear();
            values.extend(self.0.iter().map(|pair| Stored::read(event, &pair.from, text)));
            for (slot, (pair, value)) in self.0.iter().zip(&mut *values).enumerate() {
                let Some(stored) = *value else { continue };
                // A value that cannot be a label or a time keeps its field.
                if !matches!(pair.to, Target::Field(_)) {
                    *value = None;
                    if stored.is_null(event) || !assigner.assign(event, slot, &pair.to, stored) {
                        counts.unconverted += 1;
                        continue;
                    }
                }
                assigner.delete(event, &pair.path);
                if pair.path.contains('.') {
                    eraser.cut_nested(event, &pair.path);
                }
            }
            for (slot, (pair, value)) in self.0.iter().zip(&*values).enumerate() {
                counts.unconverted +=
                    u64::from(value.is_some_and(|it| !assigner.assign(event, slot, &pair.to, it)));
            }
        });
    }
}
