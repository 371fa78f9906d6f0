//! The ids of delivered records that the service may return again.
//!
//! Each page of ids is stored in a cursor of its own, so that saving new ids never rewrites old ones.

use std::collections::HashSet;

use fishweir_event::{Fault, Timestamp};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Output, Run, cursor};

/// The ids of one page, and the latest time until which any of them must be kept.
#[derive(Default, Serialize, Deserialize)]
struct Page {
    latest: i64,
    ids: Vec<u64>,
}

pub(crate) struct SeenIds {
    prefix: String,
    ids: HashSet<u64>,
    /// Each page with its cursor's key.
    saved: Vec<(String, Page)>,
    unsaved: Page,
}

/// The prefix of the cursor keys of `series`. The length keeps it from being a prefix of another series' keys.
fn prefix(series: &str) -> String {
    format!("seen/{}/{series}/", series.len())
}

impl SeenIds {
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

    /// Returns whether a record is new, and keeps its id at least until `until`, in nanoseconds.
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
        // No id is on two pages, so the first id makes a unique key.
        if let Some(key) = page.ids.first().map(|first| format!("{}{first:016x}", self.prefix)) {
            out.set_cursor(&key, cursor::encode(&page)?);
            self.saved.push((key, page));
        }
        Ok(())
    }

    /// Saves, and removes the pages that need not be kept until `time`.
    pub(crate) fn forget_before(&mut self, time: i64, out: &mut Output<'_>) -> Result<(), Fault> {
        self.save(out)?;
        for (key, page) in self.saved.extract_if(.., |(_, page)| page.latest < time) {
            page.ids.iter().for_each(|id| _ = self.ids.remove(id));
            out.remove_cursor(key);
        }
        Ok(())
    }
}
