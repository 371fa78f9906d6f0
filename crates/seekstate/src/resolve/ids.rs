//! A stream's id is derived from where its lines were first written, and is never given to another.
//!
//! A crash can come after events were delivered and before their stream was saved. The next run then has only
//! the files to go by, and they may have been rotated meanwhile.

use std::collections::HashMap;
use std::io;

use super::relation::Relation;
use super::{Resolver, Unowned};
use crate::compare::Match;
use crate::{File, Name, Reason, Record, StreamId};

impl<'a> Resolver<'a> {
    /// The id that the candidate gets as a new stream, unless an earlier generation has it.
    pub(super) fn first_id(&self, candidate: &Unowned<'_>) -> StreamId {
        let file = candidate.file;
        let log = self.catalog.shapes.log_of(&file.path);
        // A rotation that was written during the life of its log's file was copied from that.
        let made_ns = file.stat.born_ns.min(file.stat.modified_ns);
        let copied_from = self
            .catalog
            .at(&log)
            .map(|(_, log)| log.stat)
            .or_else(|| self.empty_logs.get(&self.family_of(file)).map(|log| log.stat));
        let home = copied_from.filter(|log| log.born_ns < made_ns).unwrap_or(file.stat);
        let Record { salt, start, .. } = *candidate.record;
        let numbers = [self.catalog.epoch, candidate.first_line, salt, start].map(u64::to_le_bytes);
        let id = self.catalog.origin.derive(numbers.as_flattened());
        if home.born_ns == 0 {
            id.derive(log.as_os_str().as_encoded_bytes())
        } else {
            id.derive([home.inode, home.born_ns.cast_unsigned()].map(u64::to_le_bytes).as_flattened())
        }
    }

    /// Of the new streams that had the same [first id](Self::first_id), gives the oldest the first choice.
    pub(super) fn give_ids_by_age(&mut self) {
        let mut begun = std::mem::take(&mut self.begun);
        begun.sort_unstable();
        for rivals in begun.chunk_by_mut(|a, b| a.0 == b.0).filter(|rivals| rivals.len() > 1) {
            rivals.sort_by_cached_key(|(_, index)| {
                Name::of(&self.files[*index].path).age(self.files[*index].stat.modified_ns)
            });
            let mut take = |index: usize| self.catalog.remove(self.decisions[index].as_ref()?.stream?);
            let records: Vec<_> = rivals.iter().map(|(_, index)| take(*index)).collect();
            for (&(id, index), record) in rivals.iter().zip(records) {
                if let (Some(decision), Some(record)) = (&mut self.decisions[index], record) {
                    let added = self.catalog.add(id, record);
                    decision.stream = Some(added);
                    self.amended.push(added);
                }
            }
        }
    }

    /// A log of which little was saved can have been copied, truncated and written again behind the same
    /// header. Its stream goes to the copy then, where the events are that had its ids.
    pub(super) fn follow_copies_of_headers(&mut self, unowned: &mut Vec<Unowned<'a>>) {
        let logs = std::mem::take(&mut self.barely_read);
        let mut rotations: HashMap<_, Vec<_>> = HashMap::new();
        for (at, candidate) in unowned.iter().enumerate().filter(|_| !logs.is_empty()) {
            rotations.entry(self.family_of(candidate.file)).or_default().push(at);
        }
        let mut taken = Vec::new();
        for (index, stream, record) in logs {
            let log = &self.files[index];
            let mut copies = rotations.remove(&self.family_of(log)).unwrap_or_default();
            copies.retain(|at| {
                (record.stat.modified_ns..=log.stat.modified_ns).contains(&unowned[*at].file.stat.modified_ns)
            });
            let age = |it: &Unowned<'_>| (Name::of(&it.file.path).age(0), it.record.is_archive);
            let oldest = copies.into_iter().min_by_key(|at| age(&unowned[*at]));
            let Some(at) =
                oldest.filter(|at| self.has_left_for(stream, &record, log, &unowned[*at]).unwrap_or(false))
            else {
                continue;
            };
            self.catalog.update(stream, |saved| saved.stat = record.stat);
            self.take_over(&unowned[at], stream, record);
            self.decisions[index] = None;
            self.disowned.insert(index, Reason::SeekHashDiffers);
            unowned.extend(self.identify(index));
            taken.push(unowned[at].index);
        }
        taken.sort_unstable();
        unowned.retain(|candidate| taken.binary_search(&candidate.index).is_err());
    }

    fn has_left_for(
        &mut self,
        stream: StreamId,
        record: &Record,
        log: &File,
        copy: &Unowned<'_>,
    ) -> io::Result<bool> {
        let name = Name::of(&copy.file.path);
        let has_plain_form =
            name.is_archive() && self.paths.contains(copy.file.path.with_extension("").as_os_str());
        for other in self.related_streams(copy).into_iter().filter(|other| *other != stream) {
            if !matches!(self.relation(copy, other)?, Relation::Unrelated) {
                return Ok(false);
            }
        }
        Ok(name.is_made_from(&Name::of(&log.path))
            && !has_plain_form
            && !name.is_backup()
            && !self.is_older(copy.file, log)
            && matches!(self.comparer.against_record(record, copy.file, true)?, Match::Full)
            && self.comparer.reaches(copy.file, record.stat.size)?
            && !self.comparer.agrees_so_far(copy.file, &copy.record, log)?)
    }
}
