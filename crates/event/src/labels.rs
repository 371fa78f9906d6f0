use crate::Metadata;

/// The labels that a user gives to a source's events. Each source has defaults for those that are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    /// The machine that made the events.
    pub host: Option<String>,
    /// Where they were read.
    pub source: Option<String>,
    /// The kind of log.
    pub sourcetype: Option<String>,
    /// Where they are to be filed.
    pub index: Option<String>,
    /// Fields that every event gets.
    pub fields: Vec<(String, String)>,
}

impl Labels {
    /// Returns `defaults`, overridden by each label and field that is set here.
    #[must_use]
    pub fn applied_to(&self, defaults: Metadata) -> Metadata {
        let Metadata { host, source, sourcetype, index, mut fields } = defaults;
        fields.retain(|(name, _)| self.fields.iter().all(|(given, _)| given != name));
        fields.extend(self.fields.iter().cloned());
        Metadata {
            host: self.host.clone().unwrap_or(host),
            source: self.source.clone().unwrap_or(source),
            sourcetype: self.sourcetype.clone().unwrap_or(sourcetype),
            index: self.index.clone().unwrap_or(index),
            fields,
        }
    }
}
