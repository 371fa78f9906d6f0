//! What is known of each log besides its streams: where it rotates to, where its link points, and whether it
//! was empty.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::index::Key;
use crate::name::{folder_of, form, name_of, sibling};
use crate::{Name, RotationTemplate, SKEW_NS, Stat};

/// The most templates, and the most files of other programs, that are kept for one log. The oldest go first.
const MAX_TEMPLATES: usize = 16;
const MAX_FOREIGN_FILES: usize = 256;

/// What is known of one log besides its streams. Its serde form is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownLog {
    /// The caller's id for the pattern that covers the log.
    pattern: u64,
    templates: Vec<RotationTemplate>,
    /// If its path is a link, the last target and that file's metadata.
    target: Option<(OsString, Stat)>,
    /// Its metadata, if it was empty when it was last seen.
    empty: Option<Stat>,
    /// The paths and birth times of other programs' files that match a template.
    foreign_files: Vec<(OsString, i64)>,
}

/// Every [`KnownLog`], by the path of its live file.
#[derive(Debug, Default)]
pub struct KnownLogs {
    logs: BTreeMap<OsString, KnownLog>,
    /// The logs whose templates may match a file, by the key of its folder with a log's name or a name's form.
    index: HashMap<u64, BTreeSet<OsString>>,
    unsaved: BTreeSet<OsString>,
    /// The logs with templates whose folders have not been scanned yet.
    unscanned: Vec<OsString>,
}

fn have_same_form(a: &Path, b: &Path) -> bool {
    form(a.as_os_str().as_encoded_bytes()) == form(b.as_os_str().as_encoded_bytes())
}

impl KnownLog {
    /// The caller's id for the pattern that last covered the log.
    pub fn pattern(&self) -> u64 {
        self.pattern
    }

    /// Its metadata, if it was empty when it was last seen.
    pub fn empty(&self) -> Option<&Stat> {
        self.empty.as_ref()
    }

    /// The folders of its templates, with their wildcards.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &Path> {
        self.templates.iter().map(|template| Path::new(&template.folder))
    }

    /// The last target of its link, if that differs from `target` in more than digits. No template can then
    /// cover the targets in between.
    pub fn unrelated_former_target(&self, target: &Path) -> Option<&Path> {
        Some(Path::new(&self.target.as_ref()?.0)).filter(|former| !have_same_form(former, target))
    }

    /// Whether its generations are known to go outside its family.
    pub fn has_templates(&self) -> bool {
        !self.templates.is_empty()
    }
}

impl KnownLogs {
    /// What is known of the log at `path`.
    pub fn get(&self, path: &Path) -> Option<&KnownLog> {
        self.logs.get(path.as_os_str())
    }

    /// Every known log, in the order of their paths.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &KnownLog)> {
        self.logs.iter().map(|(path, log)| (Path::new(path), log))
    }

    /// Restores a log that [`take_unsaved`](Self::take_unsaved) returned in an earlier run.
    pub fn restore(&mut self, path: &Path, log: KnownLog) {
        self.logs.insert(path.into(), log);
    }

    /// The logs that have changed since the last call. `None` means that the saved value is to be deleted.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = (PathBuf, Option<&KnownLog>)> {
        std::mem::take(&mut self.unsaved).into_iter().map(|path| (path.clone().into(), self.logs.get(&path)))
    }

    fn change<T>(&mut self, path: &Path, pattern: u64, change: impl FnOnce(&mut KnownLog) -> T) -> T {
        let log = self.logs.entry(path.into()).or_default();
        log.pattern = pattern;
        let result = change(log);
        if *log == (KnownLog { pattern, ..KnownLog::default() }) {
            self.logs.remove(path.as_os_str());
        }
        self.unsaved.insert(path.into());
        result
    }

    /// Adds `template` to the log at `path`, which `pattern` covers. Returns false if it had that already.
    pub fn learn(&mut self, path: &Path, pattern: u64, template: RotationTemplate) -> bool {
        let is_same =
            |known: &RotationTemplate| (&known.folder, &known.name) == (&template.folder, &template.name);
        if self.get(path).is_some_and(|log| log.templates.iter().any(is_same)) {
            return false;
        }
        self.unscanned.push(path.into());
        self.change(path, pattern, |log| {
            log.templates.drain(..log.templates.len().saturating_sub(MAX_TEMPLATES - 1));
            log.templates.push(template);
        });
        true
    }

    /// Keeps the templates of `log` from covering the file at `path` that was born at `born_ns`.
    pub(crate) fn add_foreign_file(&mut self, log: &Path, pattern: u64, path: &Path, born_ns: i64) {
        self.change(log, pattern, |log| {
            log.foreign_files.drain(..log.foreign_files.len().saturating_sub(MAX_FOREIGN_FILES - 1));
            log.foreign_files.push((path.into(), born_ns));
        });
    }

    /// Records that the file at `path` is a generation of `log`. Returns whether it was taken for another program's.
    pub(crate) fn remove_foreign_file(&mut self, log: &Path, pattern: u64, path: &Path) -> bool {
        self.change(log, pattern, |log| {
            log.foreign_files.extract_if(.., |(other, _)| other == path).count() > 0
        })
    }

    /// Records that the link at `path` points to `target`, and returns whether that gave a new template. A link
    /// that moves from `app-0301.log` to `app-0304.log` may have pointed to `app-0302.log` in between.
    pub fn note_link(&mut self, path: &Path, pattern: u64, target: &Path, stat: Stat) -> bool {
        let former = self.get(path).and_then(|log| log.target.clone());
        if former.as_ref().is_some_and(|(former, _)| former == target) {
            return false;
        }
        self.change(path, pattern, |log| log.target = Some((target.into(), stat)));
        former.is_some_and(|(former, last)| {
            have_same_form(former.as_ref(), target)
                && self.learn(path, pattern, RotationTemplate::of_link(former.as_ref(), last, target))
        })
    }

    /// Learns from a name alone that `logs/old/app.log.1` is a rotation of `logs/app.log`, if there is no
    /// `logs/old/app.log`. `pattern_of` gives the pattern that covers the log at a path, if that log exists.
    /// Returns the log, if it has gained a template.
    pub fn note_rotation(
        &mut self,
        path: &Path,
        pattern_of: &mut dyn FnMut(&Path) -> Option<u64>,
    ) -> Option<PathBuf> {
        let name = Name::of(path);
        let family = (name.stamps() > 0 && self.find(path, 0).is_none()).then(|| name.family())?;
        let log = folder_of(path).parent().map(|_| sibling(folder_of(path), family))?;
        let pattern = pattern_of(&log).filter(|_| pattern_of(&name.live_log(path)).is_none())?;
        let template =
            RotationTemplate { folder: folder_of(path).into(), name: None, born_ns: 0, history: None };
        self.learn(&log, pattern, template).then_some(log)
    }

    /// Records that the log at `path` is empty and has `stat`, or with `None` that it is no longer empty.
    pub fn note_empty(&mut self, path: &Path, pattern: u64, stat: Option<Stat>) {
        if self.get(path).and_then(KnownLog::empty) != stat.as_ref() {
            self.change(path, pattern, |log| log.empty = stat);
        }
    }

    /// Forgets the log at `path`.
    pub fn forget(&mut self, path: &Path) {
        self.change(path, 0, |log| *log = KnownLog::default());
    }

    /// Notes that the folders of every template have been scanned, so that no file is history from now on.
    pub fn end_history(&mut self) {
        for path in std::mem::take(&mut self.unscanned) {
            let templates = self.logs.get_mut(&path).into_iter().flat_map(|log| &mut log.templates);
            templates.for_each(|template| template.history = None);
        }
    }

    /// Forgets the birth times that are later than `now_ns`. The clock has gone back, so later generations would
    /// look older than those.
    pub fn note_time(&mut self, now_ns: i64) {
        for (path, log) in &mut self.logs {
            let target = log.target.iter_mut().map(|(_, stat)| &mut stat.born_ns);
            for born_ns in log.templates.iter_mut().map(|template| &mut template.born_ns).chain(target) {
                if *born_ns > now_ns.saturating_add(SKEW_NS) {
                    *born_ns = 0;
                    self.unsaved.insert(path.clone());
                }
            }
        }
    }

    /// Forgets the folders that [`folders`](Self::folders) has found.
    pub fn forget_folders(&mut self) {
        self.index.clear();
    }

    /// The folders that generations of the log at `path` can be in, where [`find`](Self::find) looks from now
    /// on. `list` gives the names of a folder's sub-folders.
    pub fn folders(&mut self, path: &Path, list: &mut dyn FnMut(&Path) -> Vec<OsString>) -> Vec<PathBuf> {
        let mut all = Vec::new();
        for template in self.logs.get(path.as_os_str()).into_iter().flat_map(|log| &log.templates) {
            let names = [name_of(path).to_vec(), template.name_form()];
            for folder in template.folders(list) {
                for name in &names {
                    self.index.entry(Key::Path(&folder, name).hash()).or_default().insert(path.into());
                }
                all.push(folder);
            }
        }
        all
    }

    /// The log and the template that cover the file at `path`, which was born at `born_ns` if that is not 0.
    pub fn find(&self, path: &Path, born_ns: i64) -> Option<(&Path, &RotationTemplate)> {
        if self.index.is_empty() {
            return None;
        }
        let (folder, name) = (folder_of(path), Name::of(path));
        let names = [name.plain()].into_iter().chain(name.earlier_names());
        let keys = names.flat_map(|name| [name, &form(name)].map(|name| Key::Path(folder, name).hash()));
        keys.filter_map(|key| self.index.get(&key)).flatten().find_map(|log| {
            let KnownLog { templates, foreign_files, .. } = self.logs.get(log)?;
            // Another program's file is still that program's after it has been rotated.
            let is_foreign = |(other, other_ns): &(OsString, i64)| {
                *other_ns == born_ns
                    && path.as_os_str().as_encoded_bytes().starts_with(other.as_encoded_bytes())
            };
            let template =
                templates.iter().find(|template| template.covers(Path::new(log), path, born_ns))?;
            (!foreign_files.iter().any(is_foreign)).then_some((Path::new(log), template))
        })
    }

    /// The log that the file at `path` is taken for a generation of, if the only evidence is a small number in
    /// its name, which could count workers just as well.
    pub fn numbered_from(&self, path: &Path, born_ns: i64) -> Option<&Path> {
        let (log, template) = self.find(path, born_ns)?;
        (template.is_numbered() && !Name::of(path).is_rotation_of(&Name::of(log))).then_some(log)
    }

    /// The log that the file at `path` is a rotation of by a template. A link's targets are logs of their own.
    pub fn rotated_from(&self, path: &Path) -> Option<&Path> {
        let (log, _) = self.find(path, 0)?;
        self.get(log).is_some_and(|log| log.target.is_none()).then_some(log)
    }

    /// Whether the name of the file at `path`, or a template, makes it a rotation of another log.
    pub fn is_rotation(&self, path: &Path) -> bool {
        self.log_of(path) != path
    }

    /// The live log that the file at `path` is, or is a rotation of.
    pub fn log_of(&self, path: &Path) -> PathBuf {
        self.rotated_from(path).map_or_else(|| Name::of(path).live_log(path), PathBuf::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(logs: &mut KnownLogs, log: &str, path: &str) -> bool {
        let path = Path::new(path);
        let below = |folder: &Path| path.strip_prefix(folder).ok()?.iter().next().map(OsString::from);
        logs.folders(Path::new(log), &mut |folder| below(folder).into_iter().collect());
        logs.find(path, 0).is_some()
    }

    #[test]
    fn a_template_covers_later_generations_and_no_other_log() {
        for [log, seen, later, other] in [
            ["/l/web1.log", "/l/old/web1.log.1", "/l/old/web1.log.2.gz", "/l/old/web2.log.1"],
            ["/l/current", "/l/@400000006b38f0021a2b3c4d.s", "/l/@400000006c0000ffffffffff.s", "/l/lock"],
            ["/v/web1/app.log", "/v/web1.1/app.log", "/v/web1.22/app.log.3", "/v/web2.1/app.log"],
            ["/v/l/app.log", "/v/l-Monday/app.log", "/v/l-Friday/app.log", "/v/l-monitor/app.log"],
            ["/l/web1.log", "/l/web1-1.log", "/l/web1-10.log.gz", "/l/web2-1.log"],
            ["/l/web1.log", "/l/20270101-web1.log", "/l/20280203-web1.log", "/l/20270101-web2.log"],
            ["/l/a.log", "/l/2027-01/a-2027-01-09.log.gz", "/l/2028-12/a-2028-12-01.log", "/l/x/a.log.1"],
        ] {
            let mut logs = KnownLogs::default();
            logs.learn(
                Path::new(log),
                0,
                RotationTemplate::new(Path::new(log), &Stat::default(), Path::new(seen)),
            );
            let covered = [seen, later, other, log].map(|path| covers(&mut logs, log, path));
            assert_eq!(covered, [true, true, false, false], "{seen}");
        }
    }

    #[test]
    fn a_link_that_moves_on_covers_the_targets_in_between() {
        for (around, [first, last, between], other) in [
            ("/d/web1-*.log", ["2027-01-30", "2027-02-01", "2027-01-31"], "/d/web2-2027-01-31.log"),
            ("/d/h1/*/a.log", ["2027/01/30", "2027/02/01", "2027/01/31"], "/d/h2/2027/01/31/a.log"),
            ("/d/web1-*.log", ["Tue", "Thu", "Wed"], "/d/web2-Wed.log"),
            ("/d/a.*", ["30Jan2027", "02Feb2027", "31Jan2027"], "/d/a.31Janet2027"),
            ("/d/part*.log", ["7", "9", "8"], "/d/other8.log"),
        ] {
            let [first, last, between] = [first, last, between].map(|it| around.replace('*', it));
            let mut logs = KnownLogs::default();
            let mut note =
                |target| logs.note_link(Path::new("/l/now"), 0, Path::new(target), Stat::default());
            assert_eq!([note(&first), note(&first), note(&last)], [false, false, true]);
            assert_eq!(
                [&between, other].map(|path| covers(&mut logs, "/l/now", path)),
                [true, false],
                "{first}"
            );
        }
    }
}
