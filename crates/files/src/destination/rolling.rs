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
pub(super) const TIME_STEP_NANOS: i64 = 1_000_000;

/// When a [`FileSink`](crate::FileSink) renames its file and begins another. The default never does.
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

    /// The end of the period that `time` is in.
    pub(super) fn period_end(&self, time: Timestamp) -> Timestamp {
        let period =
            self.every.and_then(|every| i64::try_from(every.max(Duration::from_secs(1)).as_nanos()).ok());
        let end = |period| (time.as_nanos().div_euclid(period) + 1).saturating_mul(period);
        period.map_or(Timestamp::MAX, |period| Timestamp::from_nanos(end(period)))
    }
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
    let (stamp, suffix) = str::from_utf8(rest).ok()?.strip_prefix('-')?.split_at_checked(TIME_BYTES)?;
    Some((NaiveDateTime::parse_from_str(stamp, TIME_FORMAT).ok()?.and_utc().into(), suffix))
}
