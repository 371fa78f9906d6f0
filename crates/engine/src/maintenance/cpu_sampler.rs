//! Tells the governor how much processor time the pipeline has used.

use std::time::Duration;

use crate::safeguards::CpuClock;
use crate::shared::SharedState;

/// The governor ends a window with the samples that it has, so they must cover most of it.
const SAMPLES_IN_WINDOW: u32 = 4;

pub(crate) struct CpuSampler {
    clock: CpuClock,
    pub(super) due: Duration,
    queued_events: Option<u64>,
}

impl CpuSampler {
    pub(crate) fn new(clock: CpuClock) -> Self {
        Self { clock, due: Duration::ZERO, queued_events: None }
    }

    pub(super) fn sample_if_due(&mut self, shared: &SharedState, now: Duration) {
        if now < self.due {
            return;
        }
        self.due = now + shared.admission.limits.governor.window / SAMPLES_IN_WINDOW;
        // Emptying the queue after an outage is work on events too. New events must not be charged for it.
        let queued = shared.ledger.lock().totals().queued;
        let drained = self.queued_events.replace(queued).unwrap_or(0).saturating_sub(queued);
        shared.admission.record_cpu((self.clock)(), drained, now);
    }
}
