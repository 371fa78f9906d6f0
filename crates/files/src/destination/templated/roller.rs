//! Rolls a template's files, whether or not they get more events.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fishweir_event::{Fault, Timestamp};

use super::output::{Output, Refusal};
use crate::destination::Rolling;
use crate::destination::locked_file::{side_file, stored_intent};
use crate::destination::regular::fault;
use crate::destination::rolling::{rolled_path, split_rolled, time_after};

/// The files that are still to be rolled, by name.
#[derive(Debug, Default)]
pub(super) struct Unrolled {
    pub(super) due: BTreeSet<String>,
    /// Those written in the current period.
    pub(super) current: BTreeSet<String>,
}

impl Unrolled {
    pub(super) fn add(&mut self, name: &str, size_bytes: u64, rolling: &Rolling) {
        if rolling.is_full(size_bytes) {
            self.due.insert(name.to_owned());
        } else if rolling.every.is_some() && !self.current.contains(name) {
            self.current.insert(name.to_owned());
        }
    }

    /// Finds the files of `owner` that earlier runs left. Returns the live path of each uncompressed rolled file.
    pub(super) fn find(
        &mut self,
        output: &Output,
        owner: u64,
        rolling: &Rolling,
        now: Timestamp,
    ) -> Result<Vec<PathBuf>, Fault> {
        let (root, mut folders, mut uncompressed) = (&output.path.root, vec![String::new()], Vec::new());
        while let Some(folder) = folders.pop() {
            for name in output.list(&folder)?.into_iter().map(|entry| format!("{folder}{entry}")) {
                let path = root.join(&name);
                if name.split('/').count() < output.path.depth && !path.is_symlink() {
                    folders.push(format!("{name}/"));
                }
                if let Some((live, _, suffix)) = split_rolled(name.as_bytes()) {
                    let live = &name[..live.len()];
                    // A rolled file has no intent if that was in a side file.
                    let is_ours = || stored_intent(&*output.disk, &path).is_none_or(|it| it.owner == owner);
                    if suffix.is_empty() && output.path.could_give(live) && is_ours() {
                        uncompressed.push(root.join(live));
                    }
                } else if output.path.could_give(&name)
                    && stored_intent(&*output.disk, &path).is_some_and(|it| it.owner == owner)
                    && let Ok(info) = output.disk.info(&path)
                {
                    if rolling.period_end_of_file(&path, now) <= now {
                        self.due.insert(name);
                    } else {
                        self.add(&name, info.size_bytes, rolling);
                    }
                }
            }
        }
        Ok(uncompressed)
    }

    /// Renames the files that are due, all of which are committed, and adds their live paths to `rolled`.
    pub(super) fn roll(
        &mut self,
        output: &Output,
        now: Timestamp,
        rolled: &mut Vec<PathBuf>,
    ) -> Result<(), Fault> {
        // One listing serves all the files of a folder.
        let mut times = BTreeMap::new();
        while let Some(name) = self.due.first() {
            let path = output.path.root.join(name);
            match roll_file(output, name, now, &mut times) {
                Ok(has_rolled) => rolled.extend(has_rolled.then_some(path)),
                Err(Refusal::Blocked(why)) => output.report(&path, format_args!("is not rolled: {why}")),
                Err(Refusal::Failed(error)) => return Err(fault(error, &path)),
            }
            self.current.remove(name);
            self.due.pop_first();
        }
        output.sync_folders(times.into_keys().collect())
    }
}

/// Returns false if the file is gone or empty. Its successor is made only by its next event.
fn roll_file(
    output: &Output,
    name: &str,
    now: Timestamp,
    times: &mut BTreeMap<PathBuf, Timestamp>,
) -> Result<bool, Refusal> {
    let (disk, live) = (&output.disk, output.path.root.join(name));
    match disk.info(&live) {
        Ok(info) if info.size_bytes > 0 => {}
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => return Ok(false),
    }
    let (file, dir) = (output.open(name)?, live.parent().unwrap_or(Path::new("/")));
    let time = match times.get(dir) {
        Some(time) => *time,
        None => {
            let earlier =
                disk.list(dir)?.into_iter().filter_map(|it| Some(split_rolled(it.as_encoded_bytes())?.1));
            *times.entry(dir.to_owned()).or_insert(time_after(earlier, now))
        }
    };
    disk.rename(&live, &rolled_path(&live, time))?;
    drop(file);
    if disk.info(&side_file(&live)).is_ok() {
        disk.remove(&side_file(&live))?;
    }
    Ok(true)
}
