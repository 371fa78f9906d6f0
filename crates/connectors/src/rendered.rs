//! A template's text for each event in turn. It is made again only when it may have changed.

use fishweir_conditions::{Scalar, Template};
use fishweir_event::{Event, Timestamp};

pub(crate) struct Rendered {
    template: Template,
    /// Appends a value.
    escape: fn(Scalar<'_>, &mut Vec<u8>),
    unit_nanos: Option<i64>,
    /// What the text follows from, unless it reads the event's own fields: the address of the metadata, the time of
    /// receipt, and the time in whole units.
    key: Option<(usize, Timestamp, Option<i64>)>,
    text: Vec<u8>,
    next: Vec<u8>,
}

impl Rendered {
    pub(crate) fn new(template: Template, escape: fn(Scalar<'_>, &mut Vec<u8>)) -> Self {
        let unit_nanos = template.time_unit().map(|unit| unit.as_nanos() as i64);
        Self { template, escape, unit_nanos, key: None, text: Vec::new(), next: Vec::new() }
    }

    pub(crate) fn template(&self) -> &Template {
        &self.template
    }

    /// Whether it has values other than times. Senders may choose those.
    #[cfg(feature = "bulk")]
    pub(crate) fn has_values(&self) -> bool {
        self.template.names().any(|name| !["time", "received"].contains(&name.as_str()))
    }

    /// Makes the text that of `event`, which `is_first` of its batch or follows the last. Returns whether that is
    /// the first, or changed the text.
    #[inline]
    pub(crate) fn update(&mut self, event: &Event<'_>, is_first: bool) -> bool {
        let units = self.unit_nanos.map(|unit| event.time().as_nanos().div_euclid(unit));
        let key = (std::ptr::from_ref(event.metadata()).addr(), event.received(), units);
        if !is_first && self.key == Some(key) {
            return false;
        }
        self.key = self.template.depends_only_on_run_and_time(event.metadata()).then_some(key);
        self.next.clear();
        self.template.render(event, &mut self.next, self.escape);
        std::mem::swap(&mut self.text, &mut self.next);
        is_first || self.text != self.next
    }

    #[cfg(feature = "aws-s3")]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.text
    }

    pub(crate) fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.text)
    }

    /// The text for `event`, which leaves this as it is.
    pub(crate) fn text_of(&self, event: &Event<'_>) -> String {
        let mut text = Vec::new();
        self.template.render(event, &mut text, self.escape);
        String::from_utf8_lossy(&text).into_owned()
    }
}
