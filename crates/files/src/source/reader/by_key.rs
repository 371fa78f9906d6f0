//! Reads under a limit for each value of a label, so that a noisy file waits alone.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::source::{Allowance, Turn};
use fishweir_event::{KeyLimits, StreamId};

use super::Reader;
use super::read::Outcome;
use crate::source::context::Context;
use crate::source::pool::replaced;
use crate::source::scanner::Scanner;

/// Held files are released at multiples of this, so that one turn reads many.
const RELEASE_STEP_MS: u64 = 50;
/// The length that is assumed of a file's events until some have been read.
const USUAL_EVENT_BYTES: u64 = 256;

impl Reader {
    /// Reads as much of `id` as its key and `left` allow. If its key allows nothing, its family is set aside.
    pub(super) fn read_by_key(
        &mut self,
        cx: &mut Context,
        scanner: &Scanner,
        (id, limits): (StreamId, &dyn KeyLimits),
        turn: &mut Turn<'_>,
        left: &mut Allowance,
    ) -> io::Result<Outcome> {
        let (input, now) = (turn.input, cx.now.monotonic);
        let (stream, record) = cx.get(id).ok_or_else(replaced)?;
        let metadata = stream.metadata.clone().unwrap_or_else(|| Arc::new(cx.metadata(input, record.path())));
        let allowed = match limits.allowance(&metadata, now) {
            Ok(allowed) => allowed,
            Err(until) => {
                let until_ms =
                    (until.as_millis() as u64 / RELEASE_STEP_MS + 1).saturating_mul(RELEASE_STEP_MS);
                self.work[input].queue.hold(Duration::from_millis(until_ms));
                return Ok(Outcome::Held);
            }
        };
        // What is read beyond the allowed events is read again, so it should be little.
        let event_bytes = stream.row.offset.checked_div(stream.row.records).unwrap_or(USUAL_EVENT_BYTES) + 1;
        let events = allowed.events.min(left.events);
        let expected_bytes = (events + events / 4 + 1).saturating_mul(event_bytes as usize);
        let granted = Allowance { events, bytes: allowed.bytes.min(left.bytes).min(expected_bytes) };

        let (mut unused, before) = (granted, (turn.batch.len(), cx.changes.read_bytes));
        let outcome = self.read(cx, scanner, id, input, turn.batch, &mut unused);
        limits.record(&metadata, (turn.batch.len() - before.0) as u64, cx.changes.read_bytes - before.1, now);
        left.events -= granted.events - unused.events;
        left.bytes = turn.allowance.bytes.saturating_sub(turn.batch.buffer().len());
        outcome
    }
}
