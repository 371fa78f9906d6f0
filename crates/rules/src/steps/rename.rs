use fishweir_conditions::Name;
use fishweir_event::{EventMut, FieldEntry};

use super::{Pass, Scratch};
use crate::assign::{Stored, Target};
use crate::lineage::Lineage;
use crate::{Rule, RuleError, former, json};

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
                if !matches!(pair.to, Target::Field(_))
                    && (stored.is_null(event) || !assigner.assign(event, slot, &pair.to, stored))
                {
                    *value = None;
                    counts.unconverted += 1;
                    continue;
                }
                if assigner.keeps_former {
                    pair.keep_former(event, stored);
                }
                assigner.delete(event, &pair.path);
                if pair.path.contains('.') {
                    eraser.cut_nested(event, &pair.path);
                }
            }
            if assigner.keeps_former {
                self.rename_former(event, values, text);
            }
            for (slot, (pair, value)) in self.0.iter().zip(&*values).enumerate() {
                if let (Target::Field(_), Some(value)) = (&pair.to, *value) {
                    counts.unconverted += u64::from(!assigner.assign(event, slot, &pair.to, value));
                }
            }
        });
    }

    /// Gives the former values of each field that moved its new name.
    fn rename_former(&self, event: &mut EventMut<'_>, values: &[Option<Stored>], new: &mut Vec<u8>) {
        for index in 0..event.fields().len() {
            let (name, Some(fate)) = former::split(event.slice(event.fields()[index].name)) else { continue };
            let mut moved = self.0.iter().zip(values).filter(|(_, value)| value.is_some());
            let Some((pair, _)) = moved.find(|(pair, _)| json::below(name, pair.path.as_bytes()).is_some())
            else {
                continue;
            };
            new.clear();
            match &pair.to {
                Target::Field(to) => new.extend(to.bytes().chain(name[pair.path.len()..].iter().copied())),
                // It is no field's now, so it gets a name that `remove` cannot be given.
                _ => new.extend([0xff].iter().chain(name)),
            }
            event.fields_mut()[index].name = former::name(event, new, fate);
        }
    }
}

impl Pair {
    /// Keeps the values that no field will hold: those that `moved` hides, and itself unless it goes to a field.
    fn keep_former(&self, event: &mut EventMut<'_>, moved: Stored) {
        event.retain_fields(|name, own| name != self.path.as_bytes() || own.value != moved.span);
        former::replace(event, &self.path);
        if !matches!(self.to, Target::Field(_)) {
            let name = former::name(event, self.path.as_bytes(), former::Fate::Replaced);
            event.push_field(FieldEntry { name, value: moved.span, is_json: false });
        }
    }
}
