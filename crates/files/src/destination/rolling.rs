//! When a file destination begins a new file, and what the old one is called.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, Utc};
use fishweir_event::Timestamp;

use super::Compression;

/// UTC, so that names sort by age.
const TIME_FORMAT: &str = "%Y%m%d-%H%M%S.%3f";
const TIME_BYTES: usize = "20270102-085500.000".len();
const TIME_STEP_NANOS: i64 = 1_000_000;
/// Ends the name of an archive while it is written.
pub(super) const PART: &str = ".part";

/// When a file destination renames a file and begins another. The default never does.
///
/// `out.log` becomes `out.log-20270102-085500.000`, with the time in UTC. An empty file is not rolled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rolling {
    /// Once the file is this large. It can exceed this by one batch.
    pub size_bytes: Option<NonZeroU64>,
    /// At each multiple of this since the Unix epoch, so one day means midnight in UTC. Less than a second
    /// counts as a second.
    pub every: Option<Duration>,
    /// How rolled files are compressed, in the background.
    pub compression: Option<Compression>,
}

impl Rolling {
    pub(super) fn is_off(&self) -> bool {
        self.size_bytes.is_none() && self.every.is_none()
    }

    pub(super) fn is_full(&self, size_bytes: u64) -> bool {
        self.size_bytes.is_some_and(|limit| size_bytes >= limit.get())
    }

    /// The end of the period in which the file at `path` was last written.
    pub(super) fn period_end_of_file(&self, path: &Path, now: Timestamp) -> Timestamp {
        let written = std::fs::metadata(path).and_then(|info| info.modified());
        self.period_end(written.map_or(now, Timestamp::from).min(now))
    }

    /// The end of the period that `time` is in.
    pub(super) fn period_end(&self, time: Timestamp) -> Timestamp {
        let period =
            self.every.and_then(|every| i64::try_from(every.max(Duration::from_secs(1)).as_nanos()).ok());
        let end = |period| (time.as_nanos().div_euclid(period) + 1).saturating_mul(period);
        period.map_or(Timestamp::MAX, |period| Timestamp::from_nanos(end(period)))
    }
}

/// The time for a rolled file's name. Names stay distinct and in order, whatever the clock does.
pub(super) fn time_after(earlier: impl Iterator<Item = Timestamp>, now: Timestamp) -> Timestamp {
    let after = |time: Timestamp| Timestamp::from_nanos(time.as_nanos().saturating_add(TIME_STEP_NANOS));
    earlier.map(after).fold(now, Timestamp::max)
}

/// The name that `live` gets if it is rolled at `time`.
pub(super) fn rolled_path(live: &Path, time: Timestamp) -> PathBuf {
    with_suffix(live, &format!("-{}", DateTime::<Utc>::from(time).format(TIME_FORMAT)))
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

/// If `path` is a rolled file of `live`, returns the time in its name and the suffix after that time.
pub(crate) fn parse_rolled<'a>(live: &Path, path: &'a Path) -> Option<(Timestamp, &'a str)> {
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(live.as_os_str().as_encoded_bytes())?;
    parse_stamp(rest)
}

/// If rolling or compressing could give `name`, returns the live file's name, the time and the suffix after that.
pub(super) fn split_rolled(name: &[u8]) -> Option<(&[u8], Timestamp, &str)> {
    let suffixes = ["", PART, Compression::Gzip.extension(), Compression::Zstd.extension()];
    suffixes.into_iter().find_map(|suffix| {
        let live_bytes = name.strip_suffix(suffix.as_bytes())?.len().checked_sub(1 + TIME_BYTES)?;
        let (live, rest) = name.split_at(live_bytes);
        parse_stamp(rest).map(|(time, suffix)| (live, time, suffix))
    })
}

fn parse_stamp(text: &[u8]) -> Option<(Timestamp, &str)> {
    let (stamp, suffix) = str::from_utf8(text).ok()?.strip_prefix('-')?.split_at_checked(TIME_BYTES)?;
    Some((NaiveDateTime::parse_from_str(stamp, TIME_FORMAT).ok()?.and_utc().into(), suffix))
}
