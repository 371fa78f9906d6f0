use fishweir_conditions::{Name, Scalar, Template};
use fishweir_event::{EventMut, Timestamp};

use super::{Pass, Scratch};
use crate::assign::{Assigner, Stored, Target, fits_label};
use crate::lineage::Lineage;
use crate::metadata_cache::Change;
use crate::{Rule, RuleError, SetValue};

/// How much longer than the message a template's text may be.
const MAX_ADDED_BYTES: usize = 1 << 20;
/// Nothing is added to a batch of this size, since its spans have 32 bits.
const MAX_BUFFER_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct Set {
    each_event: Vec<(Target, Source)>,
    /// Fixed text that a rule with no condition gives to whole runs, at no cost for each event.
    each_run: Vec<(Target, String)>,
}

enum Source {
    Fixed {
        bytes: Vec<u8>,
        is_json: bool,
    },
    /// A field alone, which keeps its type.
    Field(Name),
    Template(Template),
}

impl Set {
    pub(super) fn new(rule: &Rule, lineage: &mut Lineage) -> Result<Self, RuleError> {
        let (mut set, mut targets) = (Self::default(), Vec::new());
        for (name, value) in &rule.set {
            let (name, target) = super::target("set", name, targets.iter())?;
            targets.push(target.clone());
            let source = Source::new(value).and_then(|it| it.fitting(&target));
            let source = source.map_err(|cause| RuleError::new("set", format!("`{name}` {cause}")))?;
            // This is how other tools move a value. Here it would leave an empty message, or a dash for a label.
            if let (Target::Message | Target::Label(_), Source::Field(from)) = (&target, &source)
                && let Some(item) =
                    rule.remove.iter().position(|it| it.parse::<Name>().is_ok_and(|it| it == *from))
            {
                let cause = format!(
                    "`{from}` would also leave `{name}`, which `set` copies it to; to move it, write \
                     rename = {{ \"{from}\" = \"{name}\" }} in place of both"
                );
                return Err(RuleError::new("remove", cause).item(item));
            }
            lineage.make(&name);
            if let SetValue::Template(template) = value {
                template.names().for_each(|from| lineage.copy(from, &name, &target));
            }
            match (&target, source) {
                (Target::Label(_) | Target::Field(_), Source::Fixed { bytes, is_json: false })
                    if rule.condition.is_none() =>
                {
                    set.each_run.push((target, String::from_utf8_lossy(&bytes).into()));
                }
                (_, source) => set.each_event.push((target, source)),
            }
        }
        Ok(set)
    }

    pub(super) fn run(&self, Pass { batch, selected, counts, scratch, .. }: &mut Pass<'_>) {
        let Scratch { assigner, values, text, .. } = scratch;
        if !self.each_event.is_empty() {
            values.clear();
            values.extend(self.each_event.iter().map(|(_, source)| match source {
                Source::Fixed { bytes, is_json } => {
                    Some(Stored { span: batch.append(bytes), is_json: *is_json })
                }
                _ => None,
            }));
            batch.change(selected, |event| {
                for ((_, source), value) in self.each_event.iter().zip(&mut *values) {
                    source.evaluate(event, text, value, &mut counts.unconverted);
                }
                for (slot, ((target, _), value)) in self.each_event.iter().zip(&*values).enumerate() {
                    counts.unconverted +=
                        u64::from(value.is_some_and(|it| !assigner.assign(event, slot, target, it)));
                }
            });
        }
        for (target, value) in &self.each_run {
            let change = match target {
                Target::Label(label) => Change::Label(*label, value),
                Target::Field(name) => Change::SetField(name, value),
                Target::Time | Target::Message => continue,
            };
            batch.metadata_mut().for_each(|metadata| *metadata = assigner.metadata.changed(metadata, change));
        }
    }
}

impl Source {
    fn new(value: &SetValue) -> Result<Self, &'static str> {
        let scalar = match value {
            SetValue::Template(template) => return Ok(Self::of_template(template)),
            SetValue::Integer(number) => Scalar::Integer(*number),
            SetValue::Float(number) if number.is_finite() => Scalar::Real(*number),
            SetValue::Float(_) => return Err("is not a finite number; put it in quotes"),
            SetValue::Boolean(flag) => Scalar::Bool(*flag),
        };
        let mut bytes = Vec::new();
        scalar.write(&mut bytes);
        Ok(Self::Fixed { bytes, is_json: true })
    }

    fn of_template(template: &Template) -> Self {
        let is_bare = template.prefix().is_empty() && template.suffix().is_empty();
        match (template.literal(), &template.names().collect::<Vec<_>>()[..]) {
            (Some(text), _) => Self::Fixed { bytes: text.into(), is_json: false },
            (_, [name]) if is_bare && name.field().is_some() => Self::Field(Name::clone(name)),
            _ => Self::Template(template.clone()),
        }
    }

    /// Refuses a fixed value that no event could be given.
    fn fitting(self, target: &Target) -> Result<Self, &'static str> {
        match (&self, target) {
            (Self::Fixed { bytes, .. }, Target::Label(_)) if !fits_label(&String::from_utf8_lossy(bytes)) => {
                Err("is a label; give it 1 to 4,096 bytes")
            }
            (Self::Fixed { bytes, .. }, Target::Time)
                if Assigner::default().time(bytes, Timestamp::now()).is_none() =>
            {
                Err("is not given a time; to take it from a field, put that in braces, as in time = \"{ts}\"")
            }
            _ => Ok(self),
        }
    }

    /// Puts the value for `event` in `value`, where a fixed one already is.
    #[inline]
    fn evaluate(
        &self,
        event: &mut EventMut<'_>,
        text: &mut Vec<u8>,
        value: &mut Option<Stored>,
        too_large: &mut u64,
    ) {
        let is_json = match self {
            Self::Fixed { .. } => return,
            Self::Field(name) => {
                *value = Stored::read(event, name, text).filter(|it| !it.is_null(event));
                let Some(original) = *value else { return };
                // A copy, so that removing it later leaves the original's place in the message alone.
                text.clear();
                text.extend_from_slice(event.slice(original.span));
                original.is_json
            }
            Self::Template(template) => {
                text.clear();
                let limit = event.text_span().len() + MAX_ADDED_BYTES;
                template.render(&event.event(), text, |value, out| {
                    if out.len() <= limit {
                        value.write(out);
                    }
                });
                false
            }
        };
        let fits = text.len() <= event.text_span().len() + MAX_ADDED_BYTES
            && event.buffer().len() < MAX_BUFFER_BYTES;
        *too_large += u64::from(!fits);
        *value = fits.then(|| Stored { span: event.append(text), is_json });
    }
}
