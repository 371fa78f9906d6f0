use std::collections::BTreeMap;

use fishweir_conditions::{Name, Scalar};

use super::{Pass, Scratch};
use crate::assign::{Stored, Target, has_shared_field, replace_nested};
use crate::lineage::Lineage;
use crate::{FieldType, RuleError, former};

pub(crate) struct Types(Vec<(Name, Target, FieldType)>);

impl Types {
    pub(super) fn new(types: &BTreeMap<String, FieldType>, lineage: &mut Lineage) -> Result<Self, RuleError> {
        let compile = |(name, to): (&String, &FieldType)| {
            let (name, path) = super::field("types", name)?;
            lineage.edit(&name);
            Ok((name, Target::Field(path.into()), *to))
        };
        types.iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn run(&self, Pass { batch, selected, counts, scratch, .. }: &mut Pass<'_>) {
        let Scratch { assigner, text, key: parent, .. } = scratch;
        batch.change(selected, |event| {
            for (slot, (name, target, to)) in self.0.iter().enumerate() {
                let Some(old) = Stored::read(event, name, text).filter(|it| !it.is_null(event)) else {
                    continue;
                };
                if *to == FieldType::String && !old.is_json {
                    continue;
                }
                text.clear();
                if convert(event.slice(old.span), *to, text).is_none() {
                    counts.unconverted += 1;
                    continue;
                }
                // The same span keeps the value's place in the message known.
                let span =
                    if event.slice(old.span) == text.as_slice() { old.span } else { event.append(text) };
                let new = Stored { span, is_json: *to != FieldType::String };
                let path = name.field().unwrap_or_default();
                if assigner.keeps_former && span != old.span {
                    former::convert(event, path, old.span);
                }
                let is_shared = has_shared_field(event.metadata(), path);
                match event
                    .fields()
                    .iter()
                    .rposition(|own| !is_shared && event.slice(own.name) == path.as_bytes())
                {
                    Some(at) => {
                        let field = &mut event.fields_mut()[at];
                        (field.value, field.is_json) = (new.span, new.is_json);
                    }
                    None if !is_shared && replace_nested(event, path, new, parent) => {}
                    None => counts.unconverted += u64::from(!assigner.assign(event, slot, target, new)),
                }
            }
        });
    }
}

fn convert(text: &[u8], to: FieldType, out: &mut Vec<u8>) -> Option<()> {
    /// Every whole number below this is exact as a float.
    const EXACT: f64 = (1_u64 << 53) as f64;
    let is_any =
        |words: [&str; 4]| words.iter().any(|word| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes()));
    let value = match (to, Scalar::Text(text.into()).to_number()) {
        (FieldType::String, _) => Scalar::Text(text.into()),
        (FieldType::Boolean, _) if is_any(["true", "yes", "on", "1"]) => Scalar::Bool(true),
        (FieldType::Boolean, _) if is_any(["false", "no", "off", "0"]) => Scalar::Bool(false),
        (FieldType::Integer, whole @ Scalar::Integer(_)) => whole,
        (FieldType::Integer, Scalar::Real(it)) if it.fract() == 0.0 && it.abs() < EXACT => {
            Scalar::Integer(it as i64)
        }
        (FieldType::Float, number @ (Scalar::Integer(_) | Scalar::Real(_))) => number,
        _ => return None,
    };
    value.write(out);
    Some(())
}
