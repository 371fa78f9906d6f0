//! A file system in memory, for the store and the dead letters of a test's state.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fishweir_event::disk::{Access, Disk, DiskFile, FileId, FileInfo, Space};
use parking_lot::Mutex;

/// Large enough that no default limit of the queue is met.
const SPACE: Space = Space { free_bytes: 1 << 40, total_bytes: 1 << 40 };

/// Every write is durable at once.
#[derive(Debug, Default)]
pub(crate) struct MemoryDisk {
    /// A folder is a node with no bytes.
    nodes: Mutex<BTreeMap<PathBuf, Arc<Node>>>,
    last_inode: AtomicU64,
}

#[derive(Debug, Default)]
struct Node {
    inode: u64,
    is_regular: bool,
    bytes: Mutex<Vec<u8>>,
    label: Mutex<Option<Vec<u8>>>,
}

impl MemoryDisk {
    fn find(&self, path: &Path) -> io::Result<Arc<Node>> {
        self.nodes.lock().get(path).cloned().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn find_or_make(&self, path: &Path, is_regular: bool) -> Arc<Node> {
        let inode = self.last_inode.fetch_add(1, Ordering::Relaxed) + 1;
        let new = || Arc::new(Node { inode, is_regular, ..Node::default() });
        self.nodes.lock().entry(path.to_owned()).or_insert_with(new).clone()
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        if access == Access::Read {
            return Ok(self.find(path)?);
        }
        self.find(path.parent().unwrap_or(path))?;
        Ok(self.find_or_make(path, true))
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        self.find(path)?.info()
    }

    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        dir.ancestors().for_each(|dir| _ = self.find_or_make(dir, false));
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.find(dir)?;
        let nodes = self.nodes.lock();
        let inside = nodes.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_owned())).collect())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.nodes.lock().remove(path).map(drop).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut nodes = self.nodes.lock();
        let node = nodes.remove(from).ok_or(ErrorKind::NotFound)?;
        nodes.insert(to.to_owned(), node);
        Ok(())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(SPACE)
    }
}

impl DiskFile for Node {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.bytes.lock().get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut contents = self.bytes.lock();
        let mut cursor = io::Cursor::new(&mut *contents);
        cursor.set_position(offset);
        io::Write::write_all(&mut cursor, bytes)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.bytes.lock().extend_from_slice(bytes);
        Ok(())
    }

    fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        self.bytes.lock().resize(size_bytes as usize, 0);
        Ok(())
    }

    fn info(&self) -> io::Result<FileInfo> {
        let (id, size_bytes) = (FileId { device: 0, inode: self.inode }, self.bytes.lock().len() as u64);
        Ok(FileInfo { id, size_bytes, is_regular: self.is_regular })
    }

    fn sync_data(&self) -> io::Result<()> {
        Ok(())
    }

    /// Only one pipeline at a time has the state that this disk is part of.
    fn try_lock(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn label(&self) -> Option<Vec<u8>> {
        self.label.lock().clone()
    }

    fn set_label(&self, label: &[u8]) -> io::Result<()> {
        *self.label.lock() = Some(label.to_vec());
        Ok(())
    }

    fn is_changed_since_boot(&self) -> io::Result<bool> {
        Ok(true)
    }
}
