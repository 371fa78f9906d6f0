//! The simulated [`Disk`] of the store and the file destination. Any call may fail, or crash the process.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::disk::{Access, Disk, DiskFile, FileId, FileInfo, Space};

use crate::media::{Change, Entry, File};
use crate::scenario::STATE;
use crate::world::{Crash, Shared, World};

const PAGE_BYTES: usize = 4096;
const TOTAL_BYTES: u64 = 1 << 40;

/// A place where fishweir syncs something to the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncSite {
    /// A segment's bytes, before a commit.
    SegmentData,
    /// `segments/`, before the first commit into a new segment.
    SegmentName,
    /// The state folder, after `segments/` is made.
    SegmentsFolderName,
    /// `segments/`, after a delivered segment is renamed and before it is emptied.
    NewTombstone,
    /// `segments/`, after a tombstone's range grows and before the segment is removed.
    GrownTombstone,
    /// An output's bytes, before a commit.
    OutputData,
    /// An output's folder, before the first commit into it.
    OutputName,
    /// The folders above an output's folder.
    OutputFolderName,
    /// The database's log, in each commit.
    DatabaseCommit,
    /// A new database and its folders.
    NewDatabase,
}

impl SyncSite {
    /// Every site.
    pub const ALL: [Self; 10] = [
        Self::SegmentData,
        Self::SegmentName,
        Self::SegmentsFolderName,
        Self::NewTombstone,
        Self::GrownTombstone,
        Self::OutputData,
        Self::OutputName,
        Self::OutputFolderName,
        Self::DatabaseCommit,
        Self::NewDatabase,
    ];

    fn of_folder(folder: &Path, just_renamed: Option<&Path>, outputs: &[&str]) -> Self {
        match just_renamed {
            Some(path) if path.extension().is_some_and(|it| it == "seg") => Self::NewTombstone,
            Some(_) => Self::GrownTombstone,
            None if folder == Path::new(STATE) => Self::SegmentsFolderName,
            None if folder.starts_with(STATE) => Self::SegmentName,
            None if outputs.iter().any(|path| Path::new(path).parent() == Some(folder)) => Self::OutputName,
            None => Self::OutputFolderName,
        }
    }
}

fn io_error() -> io::Error {
    io::Error::other("input/output error")
}

#[derive(Clone)]
pub(crate) struct SimulatedDisk(pub(crate) Shared);

impl fmt::Debug for SimulatedDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimulatedDisk")
    }
}

impl SimulatedDisk {
    /// A call that changes the disk. `act` is told whether it is to fail. The process may crash during it.
    fn change<T>(
        &self,
        what: fmt::Arguments<'_>,
        act: impl FnOnce(&mut World, bool) -> io::Result<T>,
    ) -> io::Result<T> {
        let world = &mut *self.0.lock();
        world.begin_call()?;
        let is_protected = world.media.protected_calls > 0;
        world.media.protected_calls -= u8::from(is_protected);
        if !is_protected {
            world.maybe_crash(world.scenario.crash_odds);
        }
        let fails = match world.crash {
            Some(_) => world.env.rng.bool(),
            None => !is_protected && world.injects_fault(world.scenario.disk_error_odds),
        };
        let result = act(world, fails);
        match &result {
            Ok(_) => world.env.trace("disk", what),
            Err(error) => world.env.trace("disk", format_args!("{what}: {error}")),
        }
        world.begin_call().and(result)
    }

    /// Like [`change`](Self::change), for a call that has no effect if it fails.
    fn change_atomically<T>(
        &self,
        what: fmt::Arguments<'_>,
        act: impl FnOnce(&mut World) -> io::Result<T>,
    ) -> io::Result<T> {
        self.change(what, |world, fails| if fails { Err(io_error()) } else { act(world) })
    }

    /// A call that only reads. It cannot fail, but the process may crash before it.
    fn inspect<T>(&self, act: impl FnOnce(&World) -> io::Result<T>) -> io::Result<T> {
        let world = &mut *self.0.lock();
        if world.media.protected_calls == 0 {
            world.maybe_crash(world.scenario.crash_odds * 8);
        }
        world.begin_call().and_then(|()| act(world))
    }
}

fn find(world: &World, path: &Path) -> io::Result<Entry> {
    world.media.names.get(path).copied().ok_or_else(|| ErrorKind::NotFound.into())
}

fn create(world: &mut World, path: &Path, entry: Entry) -> io::Result<Entry> {
    find(world, path.parent().unwrap_or(path))?;
    if world.media.room_bytes == Some(0) {
        return Err(ErrorKind::StorageFull.into());
    }
    world.media.change_name(entry, None, Some(path));
    Ok(entry)
}

fn describe(world: &World, entry: Entry) -> FileInfo {
    let (inode, size_bytes) = match entry {
        Entry::Folder => (1, 0),
        Entry::File(file) => (file as u64 + 2, world.media.files[file].cached.bytes.len() as u64),
    };
    FileInfo { id: FileId { device: 2, inode }, size_bytes, is_regular: entry != Entry::Folder }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        let entry = match self.inspect(|world| find(world, path)) {
            Err(_) if access != Access::Read => {
                self.change_atomically(format_args!("create {path:?}"), |world| {
                    world.media.files.push(File::default());
                    create(world, path, Entry::File(world.media.files.len() - 1))
                })
            }
            other => other,
        };
        let Entry::File(file) = entry? else { return Err(ErrorKind::IsADirectory.into()) };
        Ok(Arc::new(OpenFile { disk: self.clone(), file, path: path.to_owned() }))
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        self.inspect(|world| Ok(describe(world, find(world, path)?)))
    }

    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        if self.info(dir).is_err() {
            dir.parent().map(|parent| self.create_dir_all(parent)).transpose()?;
            self.change_atomically(format_args!("make {dir:?}"), |world| create(world, dir, Entry::Folder))?;
        }
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.inspect(|world| {
            find(world, dir)?;
            let inside = world.media.names.keys().rev().filter(|path| path.parent() == Some(dir));
            Ok(inside.filter_map(|path| Some(path.file_name()?.to_owned())).collect())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change_atomically(format_args!("remove {path:?}"), |world| {
            find(world, path).map(|entry| world.media.change_name(entry, Some(path), None))
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change_atomically(format_args!("rename {from:?} to {to:?}"), |world| {
            let entry = find(world, from)?;
            world.media.change_name(entry, Some(from), Some(to));
            world.media.just_renamed = world.crash.is_none().then(|| from.to_owned());
            Ok(())
        })
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let just_renamed = self.0.lock().media.just_renamed.take();
        self.change_atomically(format_args!("sync {dir:?}"), |world| {
            find(world, dir)?;
            let site = SyncSite::of_folder(dir, just_renamed.as_deref(), world.scenario.outputs);
            if world.skipped_sync != Some(site) {
                world.media.sync_folder(dir);
            }
            Ok(())
        })
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        self.inspect(|world| {
            let free_bytes = world.media.room_bytes.map_or(TOTAL_BYTES / 2, |room| room as u64);
            Ok(Space { free_bytes, total_bytes: TOTAL_BYTES })
        })
    }
}

#[derive(Debug)]
struct OpenFile {
    disk: SimulatedDisk,
    file: usize,
    path: PathBuf,
}

impl OpenFile {
    fn write(&self, bytes: &[u8], offset: Option<u64>) -> io::Result<()> {
        self.disk.change(format_args!("write {} bytes to {:?}", bytes.len(), self.path), |world, fails| {
            let offset = offset.map_or(world.media.files[self.file].cached.bytes.len(), |at| at as usize);
            let wanted = if fails { world.env.rng.usize(..=bytes.len()) } else { bytes.len() };
            let mut len = wanted.min(world.media.room_bytes.unwrap_or(usize::MAX));
            if len < bytes.len() && world.crash == Some(Crash::Kill) {
                len = ((offset + len) / PAGE_BYTES * PAGE_BYTES).saturating_sub(offset);
            } else if (1..bytes.len()).contains(&len) && !self.path.starts_with(STATE) {
                // Only the writer's next call can record where a partial write ended, so that call must succeed.
                world.media.protected_calls = 1;
            }
            world.media.files[self.file].write(offset, &bytes[..len]);
            world.media.room_bytes = world.media.room_bytes.map(|room| room - len);
            match fails {
                true => Err(io_error()),
                false if len < bytes.len() => Err(ErrorKind::StorageFull.into()),
                false => Ok(()),
            }
        })
    }
}

impl DiskFile for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.disk.inspect(|world| {
            let mut rest =
                world.media.files[self.file].cached.bytes.get(offset as usize..).unwrap_or_default();
            io::Read::read(&mut rest, buffer)
        })
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write(bytes, Some(offset))
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes, None)
    }

    fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        self.disk.change_atomically(format_args!("cut {:?} to {size_bytes}", self.path), |world| {
            world.media.files[self.file].change(Change::Length(size_bytes as usize));
            Ok(())
        })
    }

    fn info(&self) -> io::Result<FileInfo> {
        self.disk.inspect(|world| Ok(describe(world, Entry::File(self.file))))
    }

    fn sync_data(&self) -> io::Result<()> {
        let site = if self.path.starts_with(STATE) { SyncSite::SegmentData } else { SyncSite::OutputData };
        self.disk.change(format_args!("sync {:?}", self.path), |world, fails| {
            let file = &mut world.media.files[self.file];
            if fails && world.env.rng.bool() {
                file.drop_dirty_pages(&mut world.env);
            } else if !fails && world.skipped_sync != Some(site) {
                file.sync();
            }
            if fails { Err(io_error()) } else { Ok(()) }
        })
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.disk.inspect(|_| Ok(true))
    }

    fn label(&self) -> Option<Vec<u8>> {
        self.disk.inspect(|world| Ok(world.media.files[self.file].cached.label.clone())).ok()?
    }

    fn set_label(&self, label: &[u8]) -> io::Result<()> {
        self.disk.change_atomically(format_args!("label {:?}", self.path), |world| {
            let file = &mut world.media.files[self.file];
            // A label that replaces another takes no more room.
            if file.cached.label.is_none() && world.media.room_bytes == Some(0) {
                return Err(ErrorKind::StorageFull.into());
            }
            file.change(Change::Label(label.to_vec()));
            Ok(())
        })
    }

    fn is_changed_since_boot(&self) -> io::Result<bool> {
        self.disk.inspect(|world| Ok(world.media.files[self.file].is_changed_since_boot))
    }
}
