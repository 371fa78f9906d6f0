//! The keys that sources of different kinds share: the name, the rate limit, labels and decoding.

use std::collections::BTreeMap;
use std::mem::take;

use fishweir_conditions::Name;
use fishweir_event::{Decoder, Decoding, EventStart, Labels, Multiline, Redaction};
use fishweir_files::Stdin;
use fishweir_governor::CollectorSettings;
use serde::Deserialize;

use super::flags::replace;
use super::{Preset, SourceFlags, multiline};
use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};
use crate::values;

/// What a source receives. That decides which decoding keys it has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Payload {
    /// Bytes that are broken into lines.
    Text,
    /// Syslog messages, in any encoding and of any length.
    Syslog,
    /// Whole messages from a broker, whose times are in their text.
    Messages,
    /// Events of any length that come with their times.
    Events,
    /// A job's records, which come with their times and have a size limit of their own.
    Records,
}

impl Payload {
    fn has_encoding(self) -> bool {
        matches!(self, Self::Text | Self::Syslog)
    }

    fn splits_long_events(self) -> bool {
        matches!(self, Self::Text | Self::Syslog | Self::Events)
    }

    fn has_times_in_text(self) -> bool {
        matches!(self, Self::Text | Self::Syslog | Self::Messages)
    }
}

#[derive(Clone, Default)]
pub(crate) struct SourceSettings {
    pub(crate) name: Option<String>,
    pub(super) rate_limit: CollectorSettings,
    pub(super) limit_by: Option<Name>,
    pub(super) preset: Option<Preset>,
    labels: Labels,
    /// A map, so that a flag can replace a field.
    fields: BTreeMap<String, String>,
    decoding: Decoding,
}

impl SourceSettings {
    pub(super) fn read(keys: &mut Keys<'_>, payload: Payload) -> Self {
        let (mut labels, mut decoding, mut preset) = (Labels::default(), Decoding::default(), None);
        labels.host = keys.get("host", Option::deserialize);
        labels.sourcetype = keys.get("sourcetype", Option::deserialize);
        labels.index = keys.get("index", Option::deserialize);
        decoding.parser = keys.get("parser", Option::deserialize);
        decoding.drop = keys.get("drop", values::list);
        decoding.redact = keys.get("redact", values::redactions);
        if payload.has_encoding() {
            decoding.encoding = keys.get("encoding", Option::deserialize);
        }
        if payload.splits_long_events() {
            let size = keys.get("max_event_size", Option::deserialize);
            decoding.max_event_bytes = size.map_or(decoding.max_event_bytes, values::size);
        }
        if payload == Payload::Text {
            decoding.multiline = keys.get("multiline", multiline::read);
            decoding.container = keys.get("container", bool::deserialize);
        }
        if payload.has_times_in_text() {
            decoding.time_format = keys.get("time_format", Option::deserialize);
            decoding.time_zone = keys.get("time_zone", Option::deserialize);
            // A preset sets the time zone.
            preset = keys.get("preset", values::parsed);
        }
        let (limit, action) =
            (keys.get("limit", Option::deserialize), keys.get("action", Option::deserialize));
        let limit_by = keys.get("limit_by", values::parsed);
        let (name, fields) = (keys.get("name", Option::deserialize), keys.get("fields", values::text_table));
        Self {
            name,
            rate_limit: CollectorSettings { limit, action },
            limit_by,
            preset,
            labels,
            fields,
            decoding,
        }
    }

    pub(super) fn take_flags(&mut self, flags: &mut SourceFlags, payload: Payload) {
        replace(&mut self.labels.host, &mut flags.host);
        replace(&mut self.labels.sourcetype, &mut flags.sourcetype);
        replace(&mut self.labels.index, &mut flags.index);
        replace(&mut self.decoding.parser, &mut flags.parser);
        self.fields.extend(take(&mut flags.field));
        self.decoding.drop.append(&mut flags.drop);
        self.decoding.redact.extend(flags.redact.drain(..).map(Redaction::new));
        if payload.has_encoding() {
            replace(&mut self.decoding.encoding, &mut flags.encoding);
        }
        if payload == Payload::Text {
            let mut by_pattern = flags.multiline_start.take().map(EventStart::Pattern).map(Multiline::new);
            replace(&mut self.decoding.multiline, &mut by_pattern);
            replace(&mut self.decoding.multiline, &mut flags.multiline);
            self.decoding.container |= take(&mut flags.container);
        }
        if payload.has_times_in_text() {
            replace(&mut self.decoding.time_format, &mut flags.time_format);
            replace(&mut self.decoding.time_zone, &mut flags.time_zone);
            replace(&mut self.preset, &mut flags.preset);
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        Decoder::new(&self.decoding()).map_err(|error| {
            let key = if error.setting == "max_event_bytes" { "max_event_size" } else { error.setting };
            Invalid::new(error.cause).key(key)
        })?;
        let Self { name, labels: Labels { host, sourcetype, index, .. }, .. } = self;
        for (key, value) in [("name", name), ("host", host), ("sourcetype", sourcetype), ("index", index)] {
            ensure(value.as_deref() != Some(""), key, "it is empty; leave it out to get the default")?;
        }
        if let Some(key) = &self.limit_by {
            ensure(
                self.rate_limit.limit.is_some(),
                "limit_by",
                "it needs a limit, such as limit = \"1000/s\"",
            )?;
            let is_key = key.is_label() || key.field().is_some();
            ensure(is_key, "limit_by", "expected host, source, sourcetype, index or the name of a field")?;
        }
        if name.is_none() && self.rate_limit != CollectorSettings::default() {
            return Err(Invalid::new("a source with a limit or an action needs a name"));
        }
        Ok(())
    }

    pub(crate) fn decoding(&self) -> Decoding {
        self.preset.into_iter().fold(self.decoding.clone(), |decoding, preset| preset.fill(decoding))
    }

    pub(crate) fn labels(&self) -> Labels {
        let mut labels = self.labels.clone();
        labels.sourcetype = labels.sourcetype.or_else(|| self.preset?.sourcetype().map(str::to_owned));
        labels.fields = self.fields.clone().into_iter().collect();
        labels
    }

    pub(super) fn configure_stdin(&self, stdin: Stdin) -> Stdin {
        stdin.decoding(self.decoding()).labels(self.labels())
    }

    /// Gives `source` the name, labels and decoding.
    #[cfg(feature = "stream")]
    pub(crate) fn configure_stream(
        &self,
        source: fishweir_connectors::StreamSource,
    ) -> fishweir_connectors::StreamSource {
        let source = self.name.iter().fold(source, |source, name| source.named(name));
        source.labels(self.labels()).decoding(self.decoding())
    }
}
