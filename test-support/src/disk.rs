//! The local disk, with faults that a test can switch on.
//!
//! The files are real, so a test can also read, rotate and damage them with `std::fs`. The simulation has a
//! different disk: a model in memory, in which the run's seed decides the result of every call.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::disk::{Access, Disk, DiskFile, FileInfo, LocalDisk, Space};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

/// How a [`FaultyDisk`] differs from the local disk. By default nothing fails.
#[derive(Debug, Default)]
pub struct Faults {
    /// How many more bytes can be appended. The append that passes this writes what fits, and then fails.
    pub room_bytes: Option<u64>,
    /// What [`Disk::space`] reports. Writes do not change it, and it does not limit them.
    pub space: Option<Space>,
    /// Setting a label fails, as on a file system without extended attributes.
    pub lacks_labels: bool,
    /// How many more opens, writes, renames, removals and syncs succeed. Every later one fails.
    pub changes_left: Option<usize>,
    /// Every file says that it was last changed before the machine started.
    pub has_rebooted: bool,
    /// A folder on the same file system. Removed files are moved there, so a power cut can bring them back.
    pub trash: Option<PathBuf>,
}

#[derive(Debug, Default)]
struct State {
    faults: Faults,
    /// The length of each file at its last sync, by inode.
    synced_bytes: HashMap<u64, u64>,
    /// The old and new path of each rename since a folder was last synced.
    unsynced_renames: Vec<(PathBuf, PathBuf)>,
}

/// A [`Disk`] with [`Faults`]. Clones share their state.
///
/// A sync is only recorded, for [`lose_power`](Self::lose_power), and never waits for the device.
#[derive(Clone, Debug, Default)]
pub struct FaultyDisk(Arc<Mutex<State>>);

impl FaultyDisk {
    /// The faults, which may be changed while the disk is in use.
    pub fn faults(&self) -> MappedMutexGuard<'_, Faults> {
        MutexGuard::map(self.0.lock(), |state| &mut state.faults)
    }

    /// Uses up one of [`Faults::changes_left`], or fails if there is none.
    pub fn count_change(&self) -> io::Result<()> {
        if let Some(left) = &mut self.faults().changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("no power"))?;
        }
        Ok(())
    }

    /// Undoes each unsynced rename, unless `survives` is true of its new path. Then cuts each file under
    /// `dir` back to the length that was synced.
    pub fn lose_power(&self, dir: &Path, survives: impl Fn(&Path) -> bool) {
        let state = &mut *self.0.lock();
        for (from, to) in state.unsynced_renames.drain(..).rev().filter(|(_, to)| !survives(to)) {
            fs::rename(to, from).unwrap();
        }
        let mut paths = vec![dir.to_owned()];
        while let Some(path) = paths.pop() {
            if let Ok(names) = LocalDisk.list(&path) {
                paths.extend(names.into_iter().map(|name| path.join(name)));
                continue;
            }
            let file = LocalDisk.open(&path, Access::Write).unwrap();
            let FileInfo { id, size_bytes, .. } = file.info().unwrap();
            let synced_bytes = state.synced_bytes.get(&id.inode).copied().unwrap_or(0);
            file.set_len(size_bytes.min(synced_bytes)).unwrap();
        }
    }
}

impl Disk for FaultyDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        self.count_change()?;
        Ok(Arc::new(FaultyFile { file: LocalDisk.open(path, access)?, disk: self.clone() }))
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        LocalDisk.info(path)
    }

    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        LocalDisk.create_dir_all(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        LocalDisk.list(dir)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let trash = self.faults().trash.clone();
        match trash {
            Some(trash) => self.rename(path, &trash.join(path.file_name().unwrap())),
            None => self.count_change().and_then(|()| LocalDisk.remove(path)),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.count_change()?;
        fs::rename(from, to)?;
        self.0.lock().unsynced_renames.push((from.into(), to.into()));
        Ok(())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.count_change()?;
        self.0.lock().unsynced_renames.clear();
        Ok(())
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.faults().space.map_or_else(|| LocalDisk.space(dir), Ok)
    }
}

#[derive(Debug)]
struct FaultyFile {
    file: Arc<dyn DiskFile>,
    disk: FaultyDisk,
}

impl DiskFile for FaultyFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.disk.count_change()?;
        self.file.write_at(bytes, offset)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.disk.count_change()?;
        let mut fits = bytes.len();
        if let Some(room_bytes) = &mut self.disk.faults().room_bytes {
            fits = fits.min(*room_bytes as usize);
            *room_bytes -= fits as u64;
        }
        self.file.append(&bytes[..fits])?;
        if fits < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        self.disk.count_change()?;
        self.file.set_len(size_bytes)
    }

    fn info(&self) -> io::Result<FileInfo> {
        self.file.info()
    }

    fn sync_data(&self) -> io::Result<()> {
        self.disk.count_change()?;
        let FileInfo { id, size_bytes, .. } = self.file.info()?;
        self.disk.0.lock().synced_bytes.insert(id.inode, size_bytes);
        Ok(())
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.file.try_lock()
    }

    fn label(&self) -> Option<Vec<u8>> {
        self.file.label()
    }

    fn set_label(&self, label: &[u8]) -> io::Result<()> {
        self.disk.count_change()?;
        if self.disk.faults().lacks_labels {
            Err(ErrorKind::Unsupported.into())
        } else {
            self.file.set_label(label)
        }
    }

    fn is_changed_since_boot(&self) -> io::Result<bool> {
        Ok(!self.disk.faults().has_rebooted && self.file.is_changed_since_boot()?)
    }
}
