use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Kind;

/// Names come from senders, so their size is bounded.
const MAX_NAME_BYTES: usize = 512;

/// Names a feed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FeedKey {
    /// Its tenant.
    pub tenant: Arc<str>,
    /// Its kind.
    pub kind: Kind,
    /// `index:sourcetype`, or the host, cut to 512 bytes.
    pub name: Arc<str>,
}

impl FeedKey {
    /// The name of the tenant that needs no configuration.
    pub const DEFAULT_TENANT: &str = "default";

    /// A feed of any tenant.
    pub fn new(tenant: &str, kind: Kind, name: &str) -> Self {
        Self { tenant: tenant.into(), kind, name: bounded(name).into() }
    }

    /// The names of the source feed and the host feed that events with this metadata belong to, cut to 512
    /// bytes as the monitor cuts them. An empty host name means that they belong to no host feed.
    pub fn names_of(index: &str, sourcetype: &str, host: &str) -> [(Kind, String); 2] {
        let mut source = String::new();
        write_source_name(&mut source, index, sourcetype);
        [(Kind::Source, source), (Kind::Host, bounded(host).to_owned())]
    }

    /// The default tenant's source feed `index:sourcetype`.
    pub fn source(name: &str) -> Self {
        Self::new(Self::DEFAULT_TENANT, Kind::Source, name)
    }

    /// The default tenant's feed of a host.
    pub fn host(name: &str) -> Self {
        Self::new(Self::DEFAULT_TENANT, Kind::Host, name)
    }

    /// Whether events with this metadata have this feed's name.
    pub fn covers(&self, index: &str, sourcetype: &str, host: &str) -> bool {
        if self.kind == Kind::Host {
            return bounded(host) == &*self.name;
        }
        let mut name = String::new();
        write_source_name(&mut name, index, sourcetype);
        name == *self.name
    }
}

/// The name is quoted, with control characters escaped.
impl fmt::Display for FeedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} feed {:?}", self.kind, self.name)?;
        if &*self.tenant == Self::DEFAULT_TENANT { Ok(()) } else { write!(f, " of tenant {:?}", self.tenant) }
    }
}

pub(crate) fn bounded(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

/// Replaces `name` with a source feed's name. It reuses the allocation.
pub(crate) fn write_source_name(name: &mut String, index: &str, sourcetype: &str) {
    name.clear();
    name.extend([bounded(index), ":", bounded(sourcetype)]);
    name.truncate(bounded(name).len());
}
