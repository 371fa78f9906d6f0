//! Sorts the events of one group by file, in memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fishweir_event::{Batch, Event, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use super::path::{self, PathTemplate};

/// The period over which files are counted for [`FileLimit`].
const LIMIT_PERIOD: Duration = Duration::from_hours(1);
/// An estimate of what a name takes beside its text, in the maps and in the allocator.
const NAME_OVERHEAD_BYTES: usize = 128;

/// The bytes to append to each file, by name.
pub(super) type Writes = Vec<(String, Vec<u8>)>;

/// Bounds the number of files that get the events received in one hour.
#[derive(Debug, Default)]
pub(super) struct FileLimit {
    pub(super) max_files: usize,
    period: i64,
    /// The hashes of the names that were admitted in this period.
    admitted: HashSet<u64>,
    has_refused: bool,
    /// Set by the first refusal of each period.
    pub(super) needs_notice: bool,
}

impl FileLimit {
    pub(super) fn new(max_files: usize) -> Self {
        Self { max_files, ..Self::default() }
    }

    fn admits(&mut self, name: &str, received: Timestamp) -> bool {
        let period = whole_units(received, LIMIT_PERIOD);
        if period != self.period {
            (self.period, self.admitted, self.has_refused) = (period, HashSet::new(), false);
        }
        let hash = xxh3_64(name.as_bytes());
        if self.admitted.len() < self.max_files {
            self.admitted.insert(hash);
        }
        let is_admitted = self.admitted.contains(&hash);
        self.needs_notice |= !is_admitted && !std::mem::replace(&mut self.has_refused, true);
        is_admitted
    }
}

fn whole_units(time: Timestamp, unit: Duration) -> i64 {
    time.as_nanos().div_euclid(unit.as_nanos() as i64)
}

/// Bounds the memory of the groups that are not yet in their files.
#[derive(Debug)]
pub(super) struct MemoryLimit {
    limit_bytes: usize,
    /// Each flushed group and its size. Its sync owns it, and frees it whether it runs or is discarded.
    flushed: Vec<(Weak<Writes>, usize)>,
}

impl MemoryLimit {
    pub(super) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, flushed: Vec::new() }
    }

    /// A group gets half of the limit, so that one can fill while another is written.
    pub(super) fn is_reached(&self, open: &Group) -> bool {
        let unwritten = self.flushed.iter().filter(|(writes, _)| writes.strong_count() > 0);
        let flushed_bytes: usize = unwritten.map(|(_, bytes)| bytes).sum();
        open.memory_bytes + flushed_bytes.max(self.limit_bytes / 2) > self.limit_bytes
    }

    /// Counts the group until the result is dropped.
    pub(super) fn flush(&mut self, group: Group) -> Arc<Writes> {
        let (bytes, writes) = (group.memory_bytes, Arc::new(group.into_writes()));
        self.flushed.retain(|(writes, _)| writes.strong_count() > 0);
        self.flushed.push((Arc::downgrade(&writes), bytes));
        writes
    }
}

#[derive(Debug, Default)]
pub(super) struct Group {
    buffers: Vec<Vec<u8>>,
    /// The index in `buffers` for each name.
    by_name: BTreeMap<String, usize>,
    /// The same for each rendered template, so that its name is worked out once.
    by_text: HashMap<Vec<u8>, usize>,
    text: Vec<u8>,
    /// The length of the longest buffer.
    pub(super) largest_bytes: usize,
    memory_bytes: usize,
}

impl Group {
    /// Adds the events of `batch`. If it is `encoded`, that has one line for each event.
    pub(super) fn add(
        &mut self,
        batch: &Batch,
        encoded: Option<&[u8]>,
        path: &PathTemplate,
        limit: &mut FileLimit,
    ) {
        let (mut events, mut lines, unit) = (batch.events(), encoded, path.template().time_unit());
        for (run, entries) in batch.runs() {
            let follows_time = path.template().depends_only_on_run_and_time(&run.metadata);
            let mut last = None;
            for event in events.by_ref().take(entries.len()) {
                let time = unit.map(|unit| whole_units(event.time(), unit));
                let index = match last {
                    Some((last_time, index)) if follows_time && last_time == time => index,
                    _ => self.index_of(&event, path, limit),
                };
                last = Some((time, index));
                let buffer = &mut self.buffers[index];
                let (line, capacity) = (lines.as_mut().map_or(event.bytes(), take_line), buffer.capacity());
                buffer.reserve(line.len() + 1);
                self.memory_bytes += buffer.capacity() - capacity;
                buffer.extend_from_slice(line);
                buffer.push(b'\n');
                self.largest_bytes = self.largest_bytes.max(buffer.len());
            }
        }
    }

    fn index_of(&mut self, event: &Event<'_>, path: &PathTemplate, limit: &mut FileLimit) -> usize {
        path.render(event, &mut self.text);
        if let Some(index) = self.by_text.get(&self.text) {
            return *index;
        }
        let name = Some(path::name(&self.text)).filter(|name| limit.admits(name, event.received()));
        let name = name.unwrap_or_else(|| path.overflow());
        self.memory_bytes += self.text.len() + name.len() + NAME_OVERHEAD_BYTES;
        let index = *self.by_name.entry(name).or_insert_with(|| {
            self.buffers.push(Vec::new());
            self.buffers.len() - 1
        });
        self.by_text.insert(self.text.clone(), index);
        index
    }

    fn into_writes(mut self) -> Writes {
        self.by_name
            .into_iter()
            .map(|(name, index)| (name, std::mem::take(&mut self.buffers[index])))
            .collect()
    }
}

fn take_line<'a>(lines: &mut &'a [u8]) -> &'a [u8] {
    let (line, rest) = lines.split_at(memchr::memchr(b'\n', lines).unwrap_or(lines.len()));
    *lines = rest.get(1..).unwrap_or_default();
    line
}
