//! The system calls of the file source. The logs may change just before any of them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fishweir_files::volume::{Handle, Hints, Kind, Volume};
use fishweir_seekstate::{Located, Stat};

use crate::scenario::{FOLDERS, LOGS};
use crate::world::{Shared, World};

pub(crate) const NODE: &str = "simulation";

pub(crate) struct SimulatedVolume(pub(crate) Shared);

fn call<T: fmt::Debug>(
    world: &Shared,
    what: fmt::Arguments<'_>,
    act: impl FnOnce(&mut World) -> io::Result<T>,
) -> io::Result<T> {
    let world = &mut *world.lock();
    world.begin_call()?;
    if world.races_left > 0 && world.injects_fault(world.scenario.race_odds) {
        for _ in 0..world.env.pick(&[1, 1, 2, 5]).min(world.races_left) {
            world.races_left -= 1;
            world.change_logs();
        }
    }
    let result = act(world);
    world.env.trace("volume", format_args!("{what}: {:?}", result.as_ref().map_err(io::Error::kind)));
    result
}

fn maybe_fail(world: &mut World) -> io::Result<()> {
    if world.injects_fault(world.scenario.read_error_odds) {
        Err(io::Error::other("input/output error"))
    } else {
        Ok(())
    }
}

fn is_folder(path: &Path) -> bool {
    FOLDERS.iter().any(|folder| path.as_os_str() == *folder)
}

fn find(world: &World, path: &Path) -> io::Result<usize> {
    let node = path.to_str().and_then(|path| world.logs.names.get(path));
    node.copied().ok_or_else(|| ErrorKind::NotFound.into())
}

fn target_of(world: &World, path: &Path) -> Option<PathBuf> {
    world.logs.links.get(path.to_str()?).map(PathBuf::from)
}

impl Volume for SimulatedVolume {
    fn node(&self) -> &str {
        NODE
    }

    fn host(&self) -> &str {
        NODE
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let mut entries = Vec::new();
        call(&self.0, format_args!("list {}", folder.display()), |world| {
            let files = world.logs.names.keys().rev().map(|path| (path.as_str(), Kind::File));
            let links = world.logs.links.keys().map(|path| (path.as_str(), Kind::Link));
            let all = files.chain(links).chain(FOLDERS.map(|path| (path, Kind::Folder)));
            let here = all
                .map(|(path, kind)| (Path::new(path), kind))
                .filter(|(path, _)| path.parent() == Some(folder));
            entries.extend(here.filter_map(|(path, kind)| Some((path.file_name()?.to_owned(), kind))));
            let others = if world.scenario.is_crowded && folder.as_os_str() == LOGS { 300 } else { 0 };
            entries.resize(entries.len() + others, ("socket".into(), Kind::Special));
            Ok(entries.len())
        })?;
        Ok(entries)
    }

    fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)> {
        if is_folder(path) {
            return Ok((Kind::Folder, Stat { device: 1, inode: 2, ..Stat::default() }));
        } else if target_of(&self.0.lock(), path).is_some() {
            return Ok((Kind::Link, Stat::default()));
        }
        let mut stat = Stat::default();
        call(&self.0, format_args!("size of {}", path.display()), |world| {
            stat = world.logs.nodes[find(world, path)?].stat;
            Ok(stat.size)
        })?;
        Ok((Kind::File, stat))
    }

    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        let world = self.0.lock();
        let path = target_of(&world, path).unwrap_or(path.into());
        if is_folder(&path) { Ok(path) } else { find(&world, &path).map(|_| path) }
    }

    fn open(&mut self, path: &Path) -> io::Result<Box<dyn Handle>> {
        let node = call(&self.0, format_args!("open {}", path.display()), |world| {
            let node = maybe_fail(world).and(find(world, path))?;
            world.logs.nodes[node].handles += 1;
            Ok(node)
        })?;
        Ok(Box::new(OpenLog { world: self.0.clone(), node }))
    }

    fn max_open(&self) -> usize {
        self.0.lock().scenario.max_open
    }

    fn being_written(&mut self) -> HashSet<(u64, u64)> {
        let world = self.0.lock();
        let written = world.logs.nodes.iter().filter(|node| node.has_writer && world.scenario.shows_writers);
        written.map(|node| (node.stat.device, node.stat.inode)).collect()
    }

    fn watch(&mut self, folder: &Path, hints: &Hints) -> bool {
        let world = &mut *self.0.lock();
        world.logs.hints = world.scenario.is_watched.then(|| hints.clone());
        world.logs.watched.insert(folder.into());
        world.scenario.is_watched
    }

    fn unwatch(&mut self, folder: &Path) {
        self.0.lock().logs.watched.remove(folder);
    }
}

struct OpenLog {
    world: Shared,
    node: usize,
}

impl Handle for OpenLog {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        call(&self.world, format_args!("read {} from {offset}", self.node), |world| {
            maybe_fail(world)?;
            let mut rest = world.logs.nodes[self.node].bytes.get(offset as usize..).unwrap_or_default();
            let read = io::Read::read(&mut rest, buffer)?;
            world.logs.note_read(self.node, if read > 0 { offset as usize + read } else { 0 });
            Ok(read)
        })
    }

    fn stat(&mut self) -> io::Result<Located> {
        let mut located = Located { stat: Stat::default(), is_deleted: false };
        call(&self.world, format_args!("size of {}", self.node), |world| {
            world.logs.note_size(self.node);
            let node = &world.logs.nodes[self.node];
            located = Located { stat: node.stat, is_deleted: node.name.is_none() };
            Ok(node.stat.size)
        })?;
        Ok(located)
    }

    fn shows_writers(&self) -> bool {
        self.world.lock().scenario.shows_writers
    }
}

impl Drop for OpenLog {
    fn drop(&mut self) {
        self.world.lock().logs.nodes[self.node].handles -= 1;
    }
}
