use fishweir_event::{EventMut, Json, Span};

use super::{Pass, Scratch};
use crate::assign::Target;
use crate::erase::{Erasure, Reach};
use crate::lineage::Lineage;
use crate::{RuleError, json};

/// Removes one field.
pub(crate) struct Remove {
    /// `fields.x` is the field `x`, or the member `x` of an object that is itself called `fields`.
    paths: Vec<String>,
    keys: Vec<String>,
    holders: Vec<(Target, Reach)>,
    /// Whether a rule may have made the field, whose value then did not come from the message.
    is_made: bool,
}

impl Remove {
    pub(super) fn new(name: &str, lineage: &Lineage) -> Result<Self, RuleError> {
        let (name, path) = super::field("remove", name)?;
        let mut paths = vec![path, name.as_str().to_owned()];
        paths.dedup();
        Ok(Self {
            paths,
            keys: lineage.keys(&name),
            holders: lineage.holders(Some(&name)),
            is_made: lineage.is_made(&name),
        })
    }

    pub(super) fn run(&self, Pass { batch, selected, scratch, has_secrets, .. }: &mut Pass<'_>) {
        let Scratch { assigner, eraser, spans: values, text, .. } = scratch;
        batch.change(selected, |event| {
            values.clear();
            self.paths.iter().for_each(|path| own_values(event, path, values, text));
            let in_message = if values.is_empty() || self.is_made { Reach::Key } else { Reach::KeyOrWord };
            for path in &self.paths {
                if let Some((_, shared)) = event.metadata().fields.iter().find(|(name, _)| name == path) {
                    text.clear();
                    text.extend_from_slice(shared.as_bytes());
                    values.push(event.append(text));
                }
                assigner.delete(event, path);
            }
            let Self { paths, keys, holders, .. } = self;
            let what = Erasure { values, paths, keys, in_message, holders, is_redaction: false };
            **has_secrets |= eraser.erase(event, &what, &mut assigner.metadata) || !values.is_empty();
        });
    }
}

/// Adds the text of each value at `path`, including those that a later field of the same name hides.
fn own_values(event: &mut EventMut<'_>, path: &str, values: &mut Vec<Span>, scratch: &mut Vec<u8>) {
    for index in 0..event.fields().len() {
        let field = event.fields()[index];
        match json::below(path.as_bytes(), event.slice(field.name)) {
            Some([]) => values.push(field.value),
            Some(rest) if field.is_json => {
                let (first, start) = (values.len(), field.value.start as usize);
                json::find(event.slice(field.value), 0, rest, &mut |member| {
                    values.push(Span::new(start + member.value.start..start + member.value.end));
                });
                values[first..].iter_mut().for_each(|value| *value = unquoted(event, *value, scratch));
            }
            _ => {}
        }
    }
}

fn unquoted(event: &mut EventMut<'_>, value: Span, scratch: &mut Vec<u8>) -> Span {
    let text = Json::read(event.slice(value)).and_then(|(json, _)| json.string(scratch));
    match text.map(|text| event.span_of(text)) {
        Some(Some(in_place)) => in_place,
        Some(None) => event.append(scratch),
        None => value,
    }
}
