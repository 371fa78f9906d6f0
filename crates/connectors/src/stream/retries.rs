//! When a reader that speaks HTTP asks again, and when its failures are shown.

use std::time::Duration;

use fishweir_event::{Fault, FaultKind};

use super::Handover;
use crate::http::{Reply, Service, backoff};

/// The failures in a row, and the throttled replies, that pass in silence: about 0.5 s and 20 s of them.
const QUIET_FAILURES: u32 = 2;
const QUIET_THROTTLES: u32 = 7;

pub(crate) enum Setback {
    Throttled(Fault),
    Failed(Fault),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

impl Setback {
    /// For a reply that was no success. Unless it is throttling, a person must mend it.
    pub(crate) fn of(service: &Service, reply: &Reply) -> Self {
        let fault = service.refusal(reply);
        if service.is_throttling(reply) {
            Self::Throttled(fault)
        } else {
            Self::Failed(Fault::new(FaultKind::Fatal, fault.into_cause()))
        }
    }
}

/// Counts one part's setbacks in a row.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Retries(u32);

impl Retries {
    pub(crate) fn succeeded(&mut self, handover: &Handover, part: &str) {
        if std::mem::take(&mut self.0) > 0 {
            handover.set_trouble(part, None);
        }
    }

    /// How long to wait. The fault is one that ends the source.
    pub(crate) fn after(
        &mut self,
        setback: Setback,
        handover: &Handover,
        part: &str,
    ) -> Result<Duration, Fault> {
        self.0 = self.0.saturating_add(1);
        match setback {
            Setback::Throttled(_) if self.0 <= QUIET_THROTTLES => {}
            Setback::Failed(fault) if self.0 <= QUIET_FAILURES && fault.kind() == FaultKind::Temporary => {}
            Setback::Throttled(fault) | Setback::Failed(fault) => handover.bear(part, fault)?,
        }
        Ok(backoff(self.0))
    }
}
