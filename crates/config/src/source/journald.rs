//! A `[[source]]` that reads the systemd journal.

use fishweir_engine::Builder;
use fishweir_journald::{Journal, Priority};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{Payload, SourceFlags, SourceKind, SourceSettings};
use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};
use crate::reload::Handover;
use crate::{address, values};

#[derive(Clone)]
pub(crate) struct JournaldSource {
    url: String,
    units: Vec<String>,
    priority: Option<Priority>,
    matches: Vec<String>,
    start_at_end: bool,
}

fn matching(journal: Journal, text: &str) -> Result<Journal> {
    let (field, value) = text.split_once('=').ok_or_else(|| Invalid::new("write a match as FIELD=VALUE"))?;
    Ok(journal.matching(field.trim(), value))
}

impl JournaldSource {
    /// The journal that the URL names, with the filters of its query, which is how a command line gives them.
    fn journal_of_url(&self) -> Result<Journal> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let rest = address::after_scheme(&self.url);
        let (folder, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut journal = match folder {
            _ if address::has_tls(&self.url) => {
                return Err(Invalid::new("the journal is local, so it has no +tls"));
            }
            "" | "/" => Journal::system(),
            _ if folder.starts_with('/') => Journal::folder(decoded(folder)),
            _ => return Err(Invalid::new("expected journald://, or journald:///FOLDER with its whole path")),
        };
        for option in query.split('&').filter(|option| !option.is_empty()) {
            journal = match option.split_once('=').map(|(name, value)| (name, decoded(value))) {
                Some(("unit", unit)) => journal.unit(unit),
                Some(("priority", name)) => journal.priority(name.parse().map_err(Invalid::new)?),
                Some(("match", text)) => matching(journal, &text)?,
                _ => {
                    return Err(Invalid::new(
                        "its options are unit=NAME, priority=LEVEL and match=FIELD=VALUE",
                    ));
                }
            };
        }
        Ok(journal)
    }

    fn journal(&self, settings: &SourceSettings) -> Result<Journal> {
        let mut journal = self.journal_of_url().map_err(|invalid| invalid.key("url"))?;
        journal = self.units.iter().fold(journal, Journal::unit);
        journal = self.priority.into_iter().fold(journal, Journal::priority);
        for (index, text) in self.matches.iter().enumerate() {
            journal = matching(journal, text).map_err(|invalid| invalid.item("match", index))?;
        }
        Ok(settings.name.iter().fold(journal, Journal::named).start_at_end(self.start_at_end))
    }
}

impl SourceKind for JournaldSource {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self {
            url: keys.url.clone().unwrap_or_default(),
            units: keys.get("unit", values::list),
            priority: keys.get("priority", values::parsed_scalar),
            matches: keys.get("match", values::list),
            start_at_end: keys.get("start_at_end", bool::deserialize),
        }
    }

    fn payload(&self) -> Payload {
        Payload::Events
    }

    fn take_flags(&mut self, flags: &mut SourceFlags) -> Result<()> {
        self.start_at_end |= std::mem::take(&mut flags.start_at_end);
        Ok(())
    }

    fn check(&self, settings: &SourceSettings) -> Result<()> {
        let is_repeat = self.priority.is_some() && self.url.contains("priority=");
        ensure(!is_repeat, "priority", "the url has a priority too")?;
        self.journal(settings)?.validate().map_err(Invalid::new)
    }

    fn build(&self, builder: Builder, settings: &SourceSettings, _: &mut Handover) -> Result<Builder> {
        Ok(builder.source(self.journal(settings)?.labels(settings.labels()).decoding(settings.decoding())))
    }

    fn local_journal(&self, settings: &SourceSettings) -> Option<Journal> {
        self.journal(settings).ok()
    }

    fn read_from_start(&mut self) {
        self.start_at_end = false;
    }
}
