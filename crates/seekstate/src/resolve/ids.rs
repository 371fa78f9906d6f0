//! A stream's id is derived from where its lines were first written, and is never given to another.
//!
//! A crash can come after events were delivered and before their stream was saved. The next run must give them
//! the same ids from the files alone, which may have been rotated meanwhile.

use std::collections::HashMap;
use std::io;

use super::pair::Pair;
use super::relation::Relation;
use super::{Candidate, Resolver};
use crate::{File, Reason, Record, StreamId};

impl<'a> Resolver<'a> {
    /// The id that the candidate gets as a new stream, unless an earlier generation has it.
    pub(super) fn first_id(&self, candidate: &Candidate<'_>) -> StreamId {
        let file = candidate.file;
        let log = self.catalog.logs.log_of(&file.path);
        let live = self.catalog.at(&log).map(|(_, log)| log.stat);
        let copied_from = live.or_else(|| self.empty_logs.get(&self.family_of(file)).map(|log| log.stat));
        let home = copied_from.filter(|log| file.stat.is_made_during(log)).unwrap_or(file.stat);
        let Record { salt, start, .. } = *candidate.record;
        let numbers = [self.catalog.epoch, candidate.first_line, salt, start].map(u64::to_le_bytes);
        let id = self.catalog.node.derive(numbers.as_flattened());
        if home.born_ns == 0 {
            id.derive(log.as_os_str().as_encoded_bytes())
        } else {
            id.derive([home.inode, home.born_ns.cast_unsigned()].map(u64::to_le_bytes).as_flattened())
        }
    }

    /// Where several new streams had the same [first id](Self::first_id), gives it to the oldest.
    pub(super) fn give_ids_by_age(&mut self) {
        let mut new_streams = std::mem::take(&mut self.new_streams);
        new_streams.sort_unstable();
        for same_id in new_streams.chunk_by_mut(|a, b| a.0 == b.0).filter(|same_id| same_id.len() > 1) {
            same_id.sort_by_cached_key(|&(_, at)| self.files[at].name().age(self.files[at].stat.modified_ns));
            let mut take = |index: usize| self.catalog.remove(self.decisions[index].as_ref()?.stream?);
            let records: Vec<_> = same_id.iter().map(|(_, index)| take(*index)).collect();
            for (&(id, index), record) in same_id.iter().zip(records) {
                if let (Some(decision), Some(record)) = (&mut self.decisions[index], record) {
                    let added = self.catalog.add(id, record);
                    decision.stream = Some(added);
                    self.amended.push(added);
                }
            }
        }
    }

    /// Handles a copytruncate while stopped, when little more than the log's header had been saved. The refilled
    /// log still matches its record, but the events that had the stream's ids are in the copy, so that gets it.
    pub(super) fn follow_copytruncate_after_header(&mut self, candidates: &mut Vec<Candidate<'a>>) {
        let header_only = std::mem::take(&mut self.header_only_logs);
        let mut rotations: HashMap<_, Vec<_>> = HashMap::new();
        for (at, candidate) in candidates.iter().enumerate().filter(|_| !header_only.is_empty()) {
            rotations.entry(self.family_of(candidate.file)).or_default().push(at);
        }
        let mut taken = Vec::new();
        for (index, stream, record) in header_only {
            let log = &self.files[index];
            let written = record.stat.modified_ns..=log.stat.modified_ns;
            let copies = rotations.remove(&self.family_of(log)).into_iter().flatten();
            let copies = copies.filter(|at| written.contains(&candidates[*at].file.stat.modified_ns));
            let age = |it: &Candidate<'_>| (it.file.name().age(0), it.record.is_archive);
            let Some(at) = copies.min_by_key(|at| age(&candidates[*at])) else { continue };
            if !self.has_moved_to_copy(candidates[at].with(stream, &record), log).unwrap_or(false) {
                continue;
            }
            self.catalog.update(stream, |saved| saved.stat = record.stat);
            self.continue_stream(&candidates[at], stream, record);
            self.decisions[index] = None;
            self.changed.insert(index, Reason::SeekHashDiffers);
            candidates.extend(self.identify(index));
            taken.push(candidates[at].index);
        }
        taken.sort_unstable();
        candidates.retain(|candidate| taken.binary_search(&candidate.index).is_err());
    }

    /// Whether the candidate has the bytes of the stream and of no other, and `log` now continues differently.
    fn has_moved_to_copy(&mut self, pair: Pair<'_>, log: &File) -> io::Result<bool> {
        let (Pair { file, own, record, .. }, name) = (pair, pair.file.name());
        let has_plain_form =
            name.is_archive() && self.paths.contains(file.path.with_extension("").as_os_str());
        for stream in self.related_streams(file, own).into_iter().filter(|other| *other != pair.stream) {
            let record = &self.record(stream)?;
            if !matches!(self.relation(Pair { stream, record, ..pair })?, Relation::Unrelated) {
                return Ok(false);
            }
        }
        Ok(name.is_made_from(&log.name())
            && !has_plain_form
            && !name.is_backup()
            && !self.is_older(file, &log.stat)
            && self.comparer.has_all(record, file, true)?
            && self.comparer.reaches(file, record.stat.size)?
            && !self.comparer.agrees_so_far(file, own, log)?)
    }
}
