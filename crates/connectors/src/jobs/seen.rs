//! The ids of records that have been delivered and may be met again.
//!
//! They are stored a page to a cursor, so that saving them never rewrites any.

use std::collections::HashSet;

use fishweir_event::{Fault, Timestamp};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Output, Run, cursor};

/// The ids of one page, and the latest time until which one of them is kept.
#[derive(Default, Serialize, Deserialize)]
struct Page {
    latest: i64,
    ids: Vec<u64>,
}

pub(crate) struct Seen {
    prefix: String,
    ids: HashSet<u64>,
    /// By their keys.
    saved: Vec<(String, Page)>,
    unsaved: Page,
}

/// What the keys of the ids of `series` begin with. No other series' keys do.
fn prefix(series: &str) -> String {
    format!("seen/{}/{series}/", series.len())
}

impl Seen {
    pub(crate) fn load(run: &Run, series: &str) -> Result<Self, Fault> {
        let prefix = prefix(series);
        let pages = run.cursors(&prefix).into_iter().map(|(key, value)| Ok((key, cursor::decode(&value)?)));
        let saved = pages.collect::<Result<Vec<(String, Page)>, Fault>>()?;
        let ids = saved.iter().flat_map(|(_, page)| &page.ids).copied().collect();
        Ok(Self { prefix, ids, saved, unsaved: Page::default() })
    }

    /// Removes every id of `series`.
    pub(crate) fn remove(series: &str, out: &mut Output<'_>) {
        out.run().cursors(&prefix(series)).into_iter().for_each(|(key, _)| out.remove_cursor(key));
    }

    /// Says whether a record is new, and keeps its id at least until `until`, in nanoseconds.
    pub(crate) fn insert(&mut self, time: Timestamp, id: &[u8], until: i64) -> bool {
        let hash = xxh3_64_with_seed(id, time.as_nanos().cast_unsigned());
        let is_new = self.ids.insert(hash);
        if is_new {
            self.unsaved.latest = self.unsaved.latest.max(until);
            self.unsaved.ids.push(hash);
        }
        is_new
    }

    pub(crate) fn save(&mut self, out: &mut Output<'_>) -> Result<(), Fault> {
        let page = std::mem::take(&mut self.unsaved);
        // No id is on two pages.
        if let Some(key) = page.ids.first().map(|first| format!("{}{first:016x}", self.prefix)) {
            out.set_cursor(&key, cursor::encode(&page)?);
            self.saved.push((key, page));
        }
        Ok(())
    }

    /// Saves, and forgets the pages that are kept only until some time before `time`.
    pub(crate) fn forget_before(&mut self, time: i64, out: &mut Output<'_>) -> Result<(), Fault> {
        self.save(out)?;
        for (key, page) in self.saved.extract_if(.., |(_, page)| page.latest < time) {
            page.ids.iter().for_each(|id| _ = self.ids.remove(id));
            out.remove_cursor(key);
        }
        Ok(())
    }
}
