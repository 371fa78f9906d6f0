use std::path::{Component, Path};

use fishweir_event::Metadata;

/// What a source says about its events. Anything left out gets a default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    /// The host. By default it is the machine that holds the file.
    pub host: Option<String>,
    /// Takes the host from this segment of the file's real path, counting from 1: 3 gives `web1` for
    /// `/var/log/web1/app.log`. Where the path is shorter, `host` applies.
    pub host_segment: Option<usize>,
    /// The sourcetype. By default it is the name of the file's family, without its extension.
    pub sourcetype: Option<String>,
    /// The index. By default it is `main`.
    pub index: Option<String>,
    /// Fields that every event gets.
    pub fields: Vec<(String, String)>,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Labels {
    /// The metadata of the events of `source`. `host` and `sourcetype` are the defaults.
    #[doc(hidden)]
    pub fn metadata(&self, source: &Path, host: &str, sourcetype: &str) -> Metadata {
        let mut segments = source.components().filter(|part| matches!(part, Component::Normal(_)));
        let segment = self.host_segment.and_then(|number| segments.nth(number.checked_sub(1)?));
        let segment = segment.map(|segment| segment.as_os_str().to_string_lossy());
        let host = segment.as_deref().or(self.host.as_deref()).unwrap_or(host);
        let sourcetype = self.sourcetype.as_deref().unwrap_or(sourcetype);
        let defaults = Metadata::new(host, source.to_string_lossy(), sourcetype);
        Metadata {
            index: self.index.clone().unwrap_or(defaults.index),
            fields: self.fields.clone(),
            ..defaults
        }
    }
}
