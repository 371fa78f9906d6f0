//! Works out what a source would do with each file if its offsets were cleared now. It runs the scanner's own
//! rules for a first sync on the saved settings, and opens no file.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;

use fishweir_event::source::{Mode, Start};
use fishweir_event::{Checkpoint, Now, StreamId};
use fishweir_seekstate::{Begin, Catalog, Name};

use super::last_seen::LastSeen;
use super::stream::Stream;
use super::{Files, cursors, cursors_after_clear};
use crate::local::Local;
use crate::volume::Volume;

/// A file that the source's patterns cover.
#[derive(Debug)]
pub struct CoveredFile {
    /// Its real path.
    pub path: Arc<Path>,
    /// The stream that it holds now, if that is known.
    pub stream: Option<StreamId>,
    /// Its size on the disk.
    pub size_bytes: u64,
    /// Whether its name is that of a rotation.
    pub is_rotated: bool,
    /// Where it would be read from.
    pub after_clear: AfterClear,
}

/// What the first sync after a clear does with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterClear {
    /// It reads all of it.
    Read,
    /// It reads only what is added later.
    StartAtEnd,
    /// It leaves it unread.
    Skip,
}

/// The files that the source which saved `checkpoints` and `cursors` covers. This machine's are listed as they
/// are now, and another's as they were last seen. It is `None` if no run has saved the source's settings.
pub fn covered_files(
    checkpoints: Vec<Checkpoint>,
    cursors: &[(String, Vec<u8>)],
    now: Now,
) -> Option<Vec<CoveredFile>> {
    let settings = cursors::restore(cursors).ok()?.settings?;
    let (mut known, mut patterns) = (Vec::new(), HashMap::new());
    for checkpoint in &checkpoints {
        let Ok((stream, record)) = Stream::restore(checkpoint.clone()) else { continue };
        if !record.is_displaced() {
            patterns.extend(settings.is_remote.then(|| (record.path().clone(), stream.saved.pattern)));
            known.push((checkpoint.stream, record));
        }
    }
    let known: Catalog = known.into_iter().collect();
    let volume: Box<dyn Volume> = if settings.is_remote {
        Box::new(LastSeen::new(known.iter().map(|(_, record)| record)))
    } else {
        Box::new(Local::default())
    };
    let mut start = Start::new(Mode::ToEnd, Waker::noop().clone());
    start.cursors = cursors_after_clear(checkpoints, cursors, now.wall.as_nanos());
    start.own_paths = settings.own_paths();
    let mut descriptions = settings.into_descriptions();
    let (own, merged) = (descriptions.next()?, descriptions.collect());
    let mut files = Files { own, merged, volume: Some(volume), ..Files::default() };

    let found = files.tracker(start).ok()?.describe_all(patterns, now).into_iter().map(|file| {
        // A file that was renamed while no pipeline ran is still known by its inode.
        let known = known.in_file(&file.stat).or_else(|| known.at(&file.path));
        let after_clear = match file.begin {
            // It is not text, or is an archive that these settings have skipped before.
            _ if known.is_some_and(|(_, record)| record.is_stat_only()) => AfterClear::Skip,
            Begin::Start => AfterClear::Read,
            Begin::End => AfterClear::StartAtEnd,
            Begin::Skip => AfterClear::Skip,
        };
        let (stream, is_rotated) = (known.map(|(id, _)| id), Name::of(&file.path).is_rotated());
        CoveredFile { path: file.path, stream, size_bytes: file.stat.size, is_rotated, after_clear }
    });
    Some(found.collect())
}
