//! When a reader that uses HTTP retries, and when its failures are reported.

use std::time::Duration;

use fishweir_event::{Fault, FaultKind};

use super::Handover;
use crate::cloud::{RequestError, backoff};
use crate::fault::fatal;

/// This many failures or throttled replies in a row are not reported. They take about 0.5 s and 20 s.
const QUIET_FAILURES: u32 = 2;
const QUIET_THROTTLES: u32 = 7;

/// Counts the consecutive failed requests of one part of a source.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Retries(u32);

impl Retries {
    pub(crate) fn succeeded(&mut self, handover: &Handover, part: &str) {
        if std::mem::take(&mut self.0) > 0 {
            handover.set_error(part, None);
        }
    }

    /// Returns how long to wait before the retry, or a fault that ends the source.
    pub(crate) fn after(
        &mut self,
        error: RequestError,
        handover: &Handover,
        part: &str,
    ) -> Result<Duration, Fault> {
        self.0 = self.0.saturating_add(1);
        let (fault, quiet_count) = match error {
            RequestError::Throttled(fault, _) => (fault, QUIET_THROTTLES),
            RequestError::Failed(fault) if fault.kind() == FaultKind::Temporary => (fault, QUIET_FAILURES),
            RequestError::Failed(fault) => (fault, 0),
            // A refusal, such as for a missing permission, needs an operator.
            RequestError::Refused(fault, _) => (fatal(fault.into_cause()), 0),
        };
        if self.0 > quiet_count {
            handover.report_or_fail(part, fault)?;
        }
        Ok(backoff(self.0))
    }
}
