//! Doubt repeats, and is never silent.
//!
//! Equal bytes can be a copy, or a log that says the same again. The other rules choose between those by names and
//! times, which can mislead. This one only looks at what they chose, and says where a wrong choice would repeat or skip lines.

use std::io;

use super::Resolver;
use super::pair::Pair;
use crate::compare::Match;
use crate::hash::NO_FINGERPRINT;
use crate::index::Key;
use crate::name::{folder_of, name_of};
use crate::{Begin, CheckMethod, Doubt, File, Record, is_archive_fault};

/// The doubt about `file` continuing the stream of `record`. A mirror that replaces a log with more of it is usual.
pub(super) fn doubt_continuation(record: &Record, file: &File) -> Option<Doubt> {
    let is_rewritten = record.path == file.path && !record.is_archive && record.read_len() > 0;
    (is_rewritten && (record.was_overwritten() || file.stat.size <= record.cursor.offset))
        .then_some(Doubt::MaySkip)
}

impl Resolver<'_> {
    /// Marks each file that is to be read although it has what a related stream has delivered. This comes after the
    /// other rules, when the rotations have accounted for their streams.
    pub(super) fn doubt_unproven(&mut self) {
        for (index, id, mut related) in std::mem::take(&mut self.unproven) {
            let file = &self.files[index];
            // The other check methods read the same bytes again on purpose.
            if file.begin != Begin::Start || file.settings.check != CheckMethod::Endpoint {
                continue;
            } else if !self.catalog.logs.is_rotation(&file.path) {
                // No other rule compares a log with its own rotations.
                related.extend(self.latest(Key::Family(folder_of(&file.path), name_of(&file.path))));
            }
            related.retain(|stream| *stream != id);
            let Some(Ok(own)) = &(!related.is_empty()).then(|| self.record(id)) else { continue };
            let doubt = related.into_iter().find_map(|stream| {
                let record = &self.record(stream).ok()?;
                // A file that cannot be compared stays in doubt, unless it is an archive that has no more to give.
                let repeats = self.repeats(Pair { file, own, stream, record });
                repeats
                    .unwrap_or_else(|it| !is_archive_fault(&it))
                    .then(|| Doubt::MayRepeat(record.path.clone()))
            });
            if let Some(decision) = &mut self.decisions[index] {
                decision.doubt = doubt.or(decision.doubt.take());
            }
        }
    }

    /// Whether the candidate agrees with what was read of the stream, until one of them ends.
    fn repeats(&mut self, Pair { file, own, stream, record }: Pair<'_>) -> io::Result<bool> {
        // Every generation may start with one header. So a part of a stream, or its first line, counts only if that
        // is a live log which no rotation has accounted for.
        let is_unaccounted = record.is_displaced() && !self.catalog.logs.is_rotation(&record.path);
        let is_cut_copy = own.fingerprint == NO_FINGERPRINT && self.catalog.logs.is_rotation(&file.path);
        let starts_differently = (own.fingerprint != record.fingerprint && !is_cut_copy)
            || (own.head_len == record.head_len && own.head_hash != record.head_hash);
        let has_delivered = record.is_past_first_line() || (is_unaccounted && record.read_len() > 0);
        if starts_differently || !has_delivered || record.is_left_unread() {
            return Ok(false);
        }
        Ok(match self.comparer.against_anchors(record, file)? {
            Match::Full => true,
            Match::Shorter { .. } if is_unaccounted => match self.comparer.short_end(file, record.start)? {
                Some((end, crc)) => self.catalog.crc_before(stream, end).is_none_or(|read| read == crc),
                None => own.long_hash == record.long_hash,
            },
            Match::Shorter { .. } | Match::Differs { .. } => false,
        })
    }
}
