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
    /// As its [`Kind`] says. It is cut to 512 bytes, or each of its halves is if it is a host's source.
    pub name: Arc<str>,
}

impl FeedKey {
    /// The name of the tenant that needs no configuration.
    pub const DEFAULT_TENANT: &str = "default";

    /// A feed of any tenant.
    pub fn new(tenant: &str, kind: Kind, name: &str) -> Self {
        let max_bytes = if kind == Kind::HostSource { 2 * MAX_NAME_BYTES + 1 } else { MAX_NAME_BYTES };
        Self { tenant: tenant.into(), kind, name: name[..name.floor_char_boundary(max_bytes)].into() }
    }

    /// The names of the feeds that events with these labels belong to, cut as the monitor cuts them. With no
    /// host, they belong only to the first.
    pub fn names_of(index: &str, sourcetype: &str, host: &str) -> [(Kind, String); 3] {
        let (mut source, mut host_source) = Default::default();
        write_source_name(&mut source, index, sourcetype);
        write_host_source_name(&mut host_source, &source, bounded(host));
        [(Kind::Source, source), (Kind::Host, bounded(host).to_owned()), (Kind::HostSource, host_source)]
    }

    /// The default tenant's source feed `index:sourcetype`.
    pub fn source(name: &str) -> Self {
        Self::new(Self::DEFAULT_TENANT, Kind::Source, name)
    }

    /// The default tenant's feed of a host.
    pub fn host(name: &str) -> Self {
        Self::new(Self::DEFAULT_TENANT, Kind::Host, name)
    }

    /// Whether events with these labels belong to this feed. Labels cannot say that of a field's feed.
    pub fn covers(&self, index: &str, sourcetype: &str, host: &str) -> bool {
        Self::names_of(index, sourcetype, host)
            .iter()
            .any(|(kind, name)| (*kind, &**name) == (self.kind, &*self.name))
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

/// Replaces `name` with the name of a host's source. It reuses the allocation.
pub(crate) fn write_host_source_name(name: &mut String, source: &str, host: &str) {
    name.clear();
    name.extend([source, "@", host]);
}

/// The source and the host in the name of a host's source. A sourcetype may have an `@`, as systemd's units do.
pub(crate) fn split_host_source(name: &str) -> (&str, &str) {
    name.rsplit_once('@').unwrap_or((name, ""))
}
