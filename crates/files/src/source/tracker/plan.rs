//! Says what a run would do with each file, without reading any into events.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::{Notice, NoticeKind, Now, Timestamp};
use fishweir_offsets::Status;
use fishweir_seekstate::File;

use super::Tracker;

/// How much of a file is decoded to see what a run would say of it.
const SAMPLE_BYTES: usize = 16 << 10;

/// What a run would do with one file, or with a folder or a pattern that gives it none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FilePlan {
    /// The file's real path, or the folder or pattern.
    pub path: PathBuf,
    /// The name of the source that would read it, if one would.
    pub source: Option<String>,
    /// What would happen.
    pub action: PlannedAction,
    /// What a run would say of its first lines, such as that they have no times.
    pub note: Option<String>,
}

/// What a run would do with a file. Each text is the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlannedAction {
    /// Read it from this offset, which for an archive counts decompressed bytes.
    Read(u64),
    /// Read it once there is something to read.
    Wait(String),
    /// Leave it.
    Skip(String),
    /// Report that it cannot be read.
    Fail(String),
}

impl Tracker {
    /// Each file that the patterns cover, with where it would start if it were new. No file is opened.
    pub(in crate::source) fn describe_all(
        mut self,
        found_by: HashMap<Arc<Path>, u64>,
        now: Now,
    ) -> Vec<File> {
        self.cx.now = now;
        self.scanner.describe_all(&mut self.cx, found_by)
    }

    pub(in crate::source) fn plan(mut self, now: Now) -> std::io::Result<Vec<FilePlan>> {
        self.cx.now = now;
        self.cx.pool.volume.connect(&Default::default())?;
        self.scanner.scan_and_search(&mut self.cx, true);
        let notices = std::mem::take(&mut self.cx.changes.notices);
        let reasons: HashMap<_, _> = notices.iter().map(|it| (&*it.subject, &it.message)).collect();

        let mut all = BTreeMap::new();
        let waiting = || PlannedAction::Wait("it is empty, or still being made".to_owned());
        all.extend(self.scanner.unassigned_paths().map(|path| (path.to_owned(), (None, waiting()))));
        for Notice { kind, subject, message, .. } in &notices {
            let action = match kind {
                NoticeKind::Skipped => PlannedAction::Skip(message.clone()),
                // A run that follows waits for a pattern that matches nothing.
                NoticeKind::Failed if message.starts_with("no ") => {
                    PlannedAction::Wait(format!("{message} yet"))
                }
                NoticeKind::Failed => PlannedAction::Fail(message.clone()),
                _ => continue,
            };
            all.insert(subject.into(), (None, action));
        }
        let (mut notes, mut head) = (HashMap::new(), vec![0; SAMPLE_BYTES]);
        for (id, record) in self.cx.catalog.iter().filter(|(_, record)| !record.is_displaced()) {
            let Some((row, input)) = self.cx.streams.get(&id).and_then(|it| Some((&it.row, it.input?)))
            else {
                continue;
            };
            let reason = reasons.get(&*row.file).map_or("an earlier run skipped it", |it| it.as_str());
            let action = match row.status {
                _ if matches!(all.get(&**record.path()), Some((_, PlannedAction::Fail(_)))) => continue,
                Status::Skipped => PlannedAction::Skip(reason.to_owned()),
                Status::Complete => PlannedAction::Skip("it has been read to its end".to_owned()),
                _ if !record.is_archive() && record.stat().size <= row.offset => {
                    PlannedAction::Wait("it has nothing new".to_owned())
                }
                _ => PlannedAction::Read(row.offset),
            };
            if matches!(action, PlannedAction::Read(_) | PlannedAction::Wait(_)) {
                let read =
                    self.cx.pool.open(record.path(), record.stat()).and_then(|it| it.read(0, &mut head));
                let (decoder, modified) =
                    (&mut self.cx.inputs[input].decoders[0].0, record.stat().modified_ns);
                let note = decoder.preview_note(&head[..read.unwrap_or(0)], Timestamp::from_nanos(modified));
                notes.extend(note.map(|note| (record.path().to_path_buf(), note)));
                self.cx.pool.close(record.stat());
            }
            all.insert(record.path().to_path_buf(), (Some(self.cx.inputs[input].name.to_string()), action));
        }
        let plan = |(path, (source, action))| FilePlan { note: notes.remove(&path), path, source, action };
        Ok(all.into_iter().map(plan).collect())
    }
}
