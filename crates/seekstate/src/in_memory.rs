use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::{Begin, Contents, File, Located, Record, Settings, Stat, StreamId};

/// Files held in memory, for trying a [`Catalog`](crate::Catalog) out. Each change takes a second.
#[derive(Clone, Debug, Default)]
pub struct InMemory {
    /// What [`scan`](Self::scan) gives each file.
    pub settings: Arc<Settings>,
    files: BTreeMap<Arc<Path>, (Stat, Vec<u8>)>,
    now_ns: i64,
}

impl InMemory {
    /// No files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `bytes` to the file at `path`, which is made if it is not there.
    pub fn append(&mut self, path: impl AsRef<Path>, bytes: &[u8]) {
        self.change(path.as_ref(), |content| content.extend_from_slice(bytes));
    }

    /// Replaces the bytes of the file at `path`, which is made if it is not there.
    pub fn write(&mut self, path: impl AsRef<Path>, bytes: &[u8]) {
        self.change(path.as_ref(), |content| bytes.clone_into(content));
    }

    /// Renames the file at `from`, if there is one.
    pub fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        if let Some((stat, content)) = self.files.remove(from.as_ref()) {
            self.files.insert(to.as_ref().into(), (Stat { changed_ns: self.now_ns, ..stat }, content));
        }
    }

    /// Deletes the file at `path`, and returns its bytes.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        self.files.remove(path.as_ref()).map(|(_, content)| content)
    }

    /// The bytes of the file at `path`.
    pub fn get(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        self.files.get(path.as_ref()).map(|(_, content)| content.as_slice())
    }

    /// Every file, in the order of their paths.
    pub fn scan(&self) -> Vec<File> {
        let describe = |(path, (stat, _)): (&Arc<Path>, &(Stat, _))| File {
            path: path.clone(),
            stat: *stat,
            source: "memory".into(),
            settings: self.settings.clone(),
            begin: Begin::Start,
        };
        self.files.iter().map(describe).collect()
    }

    fn change(&mut self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        self.now_ns += 1_000_000_000;
        let born = Stat { born_ns: self.now_ns, inode: self.now_ns.cast_unsigned(), ..Stat::default() };
        let (stat, content) = self.files.entry(path.into()).or_insert((born, Vec::new()));
        change(content);
        (stat.size, stat.modified_ns, stat.changed_ns) = (content.len() as u64, self.now_ns, self.now_ns);
    }
}

impl Contents for InMemory {
    fn read(&mut self, file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let content = self.get(&file.path).ok_or(io::ErrorKind::NotFound)?;
        let mut rest =
            usize::try_from(offset).ok().and_then(|offset| content.get(offset..)).unwrap_or_default();
        io::Read::read(&mut rest, buffer)
    }

    fn locate(&mut self, _: StreamId, record: &Record) -> io::Result<Option<Located>> {
        Ok(self.files.get(record.path()).map(|(stat, _)| Located { stat: *stat, is_deleted: false }))
    }
}
