//! Under a rate limit an archive takes turns with other files, which would otherwise wait until all of it is read.

use std::time::Duration;

use fishweir_event::StreamId;

use super::{Reader, Scheduled};
use crate::source::context::Context;
use crate::source::pool::MAX_UNPACKING;

/// An archive that loses its decompressor starts from its first byte again, so only this many take turns.
const MAX_ARCHIVES: usize = MAX_UNPACKING / 2;
const WAIT: Duration = Duration::from_millis(250);

impl Reader {
    /// Sets the family of `id` aside if `id` is an archive, and too many others take turns. Returns whether it did.
    pub(super) fn hold_surplus_archive(&mut self, cx: &Context, id: StreamId, input: usize) -> bool {
        if !cx.catalog.get(id).is_some_and(|record| record.is_archive()) {
            return false;
        }
        let family = |id: &StreamId| match &cx.streams.get(id)?.read.scheduled {
            Scheduled::Queued(position) => Some(position.family),
            _ => None,
        };
        // An archive that waits behind an older generation must not keep that one out.
        self.archives_in_turn.retain(|other| family(other).is_some() && family(other) != family(&id));
        let is_surplus = self.archives_in_turn.len() >= MAX_ARCHIVES;
        if is_surplus {
            self.work[input].queue.hold(cx.now.monotonic + WAIT);
        } else {
            self.archives_in_turn.push(id);
        }
        is_surplus
    }
}
