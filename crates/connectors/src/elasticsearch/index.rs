//! Gives each event a legal index name.

use fishweir_conditions::{Scalar, Template};
use fishweir_event::{Batch, Event, Fault, Timestamp};

use crate::bulk::Rendered;
use crate::fault::misconfigured;

const NAME_BYTES: usize = 255;

pub(super) struct Index(pub(super) Rendered);

fn escape(value: Scalar<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    value.write(out);
    if out.len() == start {
        out.extend_from_slice(if value == Scalar::Null { b"missing" } else { b"empty" });
    }
}

impl Index {
    pub(super) fn new(text: &str) -> Result<Self, Fault> {
        let template: Template = text.parse().map_err(misconfigured)?;
        // Values are made legal, so any event shows whether the template's own text is.
        let (mut batch, mut sample) = (Batch::new(), Vec::new());
        batch.push(0, Timestamp::default(), b"");
        batch.events().for_each(|event| template.render(&event, &mut sample, |_, out| out.push(b'x')));
        let (index, sample) = (Self(Rendered::new(template, escape)), String::from_utf8_lossy(&sample));
        if ["", ".", ".."].contains(&&*sample) || index.legal(&sample) != sample {
            return Err(misconfigured(
                "an index's name has 1 to 255 bytes, in lower case, with no space and none of \\/*?\"<>|,#: in it, \
                 and does not begin with -, _ or +",
            ));
        }
        Ok(index)
    }

    /// The name for the event that the template was last updated with.
    pub(super) fn current(&self) -> String {
        self.legal(&self.0.text())
    }

    pub(super) fn of(&self, event: &Event<'_>) -> String {
        self.legal(&self.0.text_of(event))
    }

    fn legal(&self, text: &str) -> String {
        let is_illegal = |letter: char| letter.is_control() || r#" \/*?"<>|,#:"#.contains(letter);
        let mut name = text.to_lowercase().replace(is_illegal, "_");
        // A leading dot marks the server's own indexes, which no value may choose.
        if name.starts_with(['-', '_', '+', '.']) && !self.0.template().prefix().starts_with('.') {
            name.insert(0, 'x');
        }
        name.truncate(name.floor_char_boundary(NAME_BYTES));
        name
    }
}
