//! Short constructors for the faults that connectors return.

use std::error::Error;

use fishweir_event::{Fault, FaultKind};

type Cause = Box<dyn Error + Send + Sync>;

#[cfg_attr(feature = "syslog", allow(dead_code, reason = "syslog alone has no use for it"))]
pub(crate) fn temporary(cause: impl Into<Cause>) -> Fault {
    Fault::new(FaultKind::Temporary, cause)
}

#[cfg_attr(
    any(feature = "kubernetes", feature = "syslog"),
    allow(dead_code, reason = "no failure ends them")
)]
pub(crate) fn fatal(cause: impl Into<Cause>) -> Fault {
    Fault::new(FaultKind::Fatal, cause)
}

pub(crate) fn misconfigured(cause: impl Into<Cause>) -> Fault {
    Fault::new(FaultKind::Config, cause)
}

/// The fault of work that was cut short by a stop.
#[cfg(feature = "jobs")]
pub(crate) fn stopped() -> Fault {
    Fault::new(FaultKind::Closed, "the pipeline is stopping")
}
