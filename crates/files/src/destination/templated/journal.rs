//! The stored list of the files that may have uncommitted bytes.
//!
//! It is synced before any of them is made or written. So recovery visits these files and their overflow files,
//! and no others.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use fishweir_event::disk::{Access, Disk};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::destination::regular::sync_folder;

const VERSION: u8 = 1;

pub(super) type Names = BTreeSet<String>;

#[derive(Debug)]
pub(super) struct Journal {
    disk: Arc<dyn Disk>,
    pub(super) path: PathBuf,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    names: Names,
    is_synced: bool,
    is_name_synced: bool,
}

impl Journal {
    pub(super) fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self { disk, path, state: Mutex::default() }
    }

    /// Reads the list. Returns `None` if it is torn, damaged or of a later version.
    pub(super) fn load(&self) -> io::Result<Option<Names>> {
        let mut bytes = Vec::new();
        match self.disk.open(&self.path, Access::Read) {
            Ok(file) => {
                bytes.resize(file.info()?.size_bytes as usize, 0);
                file.read_at(&mut bytes, 0)?;
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let names = if bytes.is_empty() { Some(Names::new()) } else { decode(&bytes) };
        *self.state.lock() = State { names: names.clone().unwrap_or_default(), ..State::default() };
        Ok(names)
    }

    /// Makes the list durable with `names` in it. It may drop the others, so their files must be wholly committed.
    pub(super) fn record(&self, names: Names) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.is_synced && names.is_subset(&state.names) {
            return Ok(());
        }
        let (bytes, is_name_synced) = (encode(&names), state.is_name_synced);
        *state = State { names, ..State::default() };
        drop(state);
        let folders = self.path.ancestors().skip(1).filter(|_| !is_name_synced);
        folders.clone().take(1).try_for_each(|dir| self.disk.create_dir_all(dir))?;
        let file = self.disk.open(&self.path, Access::Write)?;
        file.write_at(&bytes, 0)?;
        file.sync_data()?;
        folders.clone().try_for_each(|dir| sync_folder(&*self.disk, dir))?;
        let mut state = self.state.lock();
        (state.is_synced, state.is_name_synced) = (true, true);
        Ok(())
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.state.lock().names.contains(name)
    }
}

/// The version, the length and hash of the names, and each name with a NUL after it. Bytes of a longer, older
/// list may follow.
fn encode(names: &Names) -> Vec<u8> {
    let text = Vec::from_iter(names.iter().flat_map(|name| name.bytes().chain([0])));
    [&[VERSION][..], &(text.len() as u64).to_le_bytes(), &xxh3_64(&text).to_le_bytes(), &text].concat()
}

fn decode(bytes: &[u8]) -> Option<Names> {
    let (length, rest) = bytes.strip_prefix(&[VERSION])?.split_first_chunk()?;
    let (hash, rest) = rest.split_first_chunk()?;
    let text = rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    let text = str::from_utf8(text).ok().filter(|_| xxh3_64(text) == u64::from_le_bytes(*hash))?;
    Some(text.split_terminator('\0').map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable_and_a_torn_one_is_no_list() {
        let names = Names::from(["a/1.log".to_owned(), "b".to_owned()]);
        let golden = b"\x01\x0a\0\0\0\0\0\0\0\x94\x29\x71\x7b\x4f\xe2\x47\x43a/1.log\0b\0";
        assert_eq!(encode(&names), golden);
        assert_eq!(decode(&[golden, &b"older"[..]].concat()), Some(names));
        assert!((0..golden.len()).all(|length| decode(&golden[..length]).is_none()));
    }
}
