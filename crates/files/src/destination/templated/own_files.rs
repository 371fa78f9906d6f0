//! Tells a template's files from other programs' logs in the same folders.
//!
//! A name cannot tell: `logs/{host}.log` could give `logs/app.log`. But each file that was written has a write
//! intent.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use fishweir_event::sink::OwnFiles;
use fishweir_seekstate::Name;

use super::output::Output;
use crate::destination::locked_file::without_side_file;
use crate::destination::rolling::split_rolled;

#[derive(Debug)]
pub(super) struct TemplateFiles {
    output: Arc<Output>,
    real_root: OnceLock<PathBuf>,
}

impl TemplateFiles {
    pub(super) fn new(output: Arc<Output>) -> Self {
        Self { output, real_root: OnceLock::new() }
    }

    fn name_of<'a>(&self, real_path: &'a Path) -> Option<&'a str> {
        let root = &self.output.path.root;
        // The root may be made only later.
        let resolve = || std::fs::canonicalize(root).ok().map(|real| self.real_root.get_or_init(|| real));
        real_path.strip_prefix(self.real_root.get().or_else(resolve).unwrap_or(root)).ok()?.to_str()
    }

    fn is_live(&self, name: &str) -> bool {
        // A new file is in the journal before it is made, and has an intent before it has bytes.
        let is_reserved = || self.output.inputs.lock().contains(name);
        self.output.path.could_give(name)
            && !is_reserved()
            && (self.output.is_new(name) || self.output.has_intent(name))
    }

    /// Whether another program, such as logrotate, has made `name` out of one of the files.
    fn is_rotation(&self, name: &str) -> bool {
        let file_start = name.rfind('/').map_or(0, |slash| slash + 1);
        let cuts = name.match_indices(['.', '-', '_']).map(|(at, _)| at).filter(|at| *at > file_start);
        cuts.map(|at| &name[..at]).any(|live| {
            self.output.path.could_give(live)
                && Name::of(Path::new(name)).is_rotation_of(&Name::of(Path::new(live)))
                && (self.output.has_intent(name) || self.is_live(live))
        })
    }
}

impl OwnFiles for TemplateFiles {
    fn contains(&self, real_path: &Path) -> bool {
        let Some(name) = self.name_of(real_path) else { return false };
        let could_give = |name: &str| self.output.path.could_give(name);
        split_rolled(name.as_bytes()).is_some_and(|(live, ..)| could_give(&name[..live.len()]))
            || without_side_file(Path::new(name)).is_some_and(|live| live.to_str().is_some_and(could_give))
            || self.output.path.root.join(name) == self.output.journal.path
            || self.is_live(name)
            || self.is_rotation(name)
    }

    fn reserve_for_reading(&self, real_path: &Path) {
        if let Some(name) = self.name_of(real_path).filter(|name| self.output.path.could_give(name)) {
            self.output.inputs.lock().insert(name.to_owned());
        }
    }
}
