use std::sync::Arc;

use fishweir_event::{EventMut, Metadata};
use foldhash::HashMap;

/// The cache is emptied once it holds about this much.
const MAX_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 256;

/// One change to an event's metadata.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Label(Label, &'a str),
    SetField(&'a str, &'a str),
    RemoveField(&'a str),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Label {
    Host,
    Source,
    Sourcetype,
    Index,
}

impl Label {
    pub(crate) fn of(self, metadata: &Metadata) -> &str {
        match self {
            Self::Host => &metadata.host,
            Self::Source => &metadata.source,
            Self::Sourcetype => &metadata.sourcetype,
            Self::Index => &metadata.index,
        }
    }
}

/// Remembers what each change made of each metadata, so that events go on sharing one allocation and one run.
#[derive(Default)]
pub(crate) struct MetadataCache {
    /// The key begins with the original's address, which is not reused while the entry holds the original.
    changed: HashMap<Box<[u8]>, Entry>,
    bytes: usize,
    key: Vec<u8>,
}

struct Entry {
    _original: Arc<Metadata>,
    changed: Arc<Metadata>,
}

impl MetadataCache {
    pub(crate) fn change(&mut self, event: &mut EventMut<'_>, change: Change<'_>) {
        match self.find(event.metadata(), change) {
            Some(changed) => event.set_metadata(changed),
            None => event.set_metadata(&self.add(event.metadata(), change)),
        }
    }

    pub(crate) fn changed(&mut self, original: &Arc<Metadata>, change: Change<'_>) -> Arc<Metadata> {
        self.find(original, change).cloned().unwrap_or_else(|| self.add(original, change))
    }

    /// Leaves the key for [`add`](Self::add).
    fn find(&mut self, original: &Arc<Metadata>, change: Change<'_>) -> Option<&Arc<Metadata>> {
        let (kind, name, value) = match change {
            Change::Label(label, value) => (label as u8, "", value),
            Change::SetField(name, value) => (b'+', name, value),
            Change::RemoveField(name) => (b'-', name, ""),
        };
        self.key.clear();
        // UTF-8 never has the byte 0xff.
        for part in [
            &Arc::as_ptr(original).addr().to_ne_bytes()[..],
            &[kind],
            name.as_bytes(),
            &[0xff],
            value.as_bytes(),
        ] {
            self.key.extend_from_slice(part);
        }
        self.changed.get(&*self.key).map(|entry| &entry.changed)
    }

    #[cold]
    fn add(&mut self, original: &Arc<Metadata>, change: Change<'_>) -> Arc<Metadata> {
        let mut new = Metadata::clone(original);
        match change {
            Change::Label(Label::Host, value) => new.host = value.into(),
            Change::Label(Label::Source, value) => new.source = value.into(),
            Change::Label(Label::Sourcetype, value) => new.sourcetype = value.into(),
            Change::Label(Label::Index, value) => new.index = value.into(),
            Change::SetField(name, value) => {
                new.fields.retain(|(other, _)| other != name);
                new.fields.push((name.into(), value.into()));
            }
            Change::RemoveField(name) => new.fields.retain(|(other, _)| other != name),
        }
        if self.bytes > MAX_BYTES {
            self.changed.clear();
            self.bytes = 0;
        }
        self.bytes += self.key.len() + size_bytes(original) + size_bytes(&new);
        let new = if new == **original { original.clone() } else { Arc::new(new) };
        let entry = Entry { _original: original.clone(), changed: new.clone() };
        self.changed.insert(self.key.as_slice().into(), entry);
        new
    }
}

fn size_bytes(Metadata { host, source, sourcetype, index, fields }: &Metadata) -> usize {
    let fields = fields.iter().map(|(name, value)| name.len() + value.len() + 2 * size_of::<String>());
    ENTRY_BYTES + host.len() + source.len() + sourcetype.len() + index.len() + fields.sum::<usize>()
}
