//! The safeguards of one seed, set low enough to act, and what must hold of them.

use std::time::Duration;

use fishweir_engine::{Builder, PipelineStatus};
use fishweir_governor::{
    Action, CollectorSettings, GovernorSettings, QueueSettings, QueueSize, Threshold, TransferSettings,
    WhenFull,
};

use crate::env::Env;
use crate::run::Failure;

/// Zero is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    eps: u64,
    queue_events: u64,
    when_full: WhenFull,
    transfer_records: u64,
    /// What the files are limited by: a label that tells them apart, one that does not, or a field.
    key: Option<&'static str>,
}

impl Limits {
    /// A store that keeps events gets no cap, since it would never have room again.
    pub(crate) fn new(env: &mut Env, keeps_events: bool) -> Self {
        Self {
            eps: env.pick(&[0, 0, 0, 20]),
            queue_events: if keeps_events { 0 } else { env.pick(&[0, 0, 12]) },
            when_full: env.pick(&[
                WhenFull::Wait,
                WhenFull::Wait,
                WhenFull::DropNewest,
                WhenFull::DropOldest,
            ]),
            transfer_records: env.pick(&[0, 0, 0, 7]),
            key: env.one_in(4).then(|| env.pick(&["source", "source", "sourcetype", "host", "absent"])),
        }
    }

    pub(crate) fn slows_reading(&self) -> bool {
        self.eps > 0 || self.queue_events > 0 || self.transfer_records > 0 || self.key.is_some()
    }

    pub(crate) fn caps_queue(&self) -> bool {
        self.queue_events > 0
    }

    /// Whether events may be dropped.
    pub(crate) fn may_drop(&self) -> bool {
        self.queue_events > 0 && self.when_full != WhenFull::Wait
    }

    pub(crate) fn apply(&self, mut builder: Builder, inputs: &[String]) -> Result<Builder, Failure> {
        for (key, input) in self.key.iter().flat_map(|key| inputs.iter().map(move |input| (key, input))) {
            let limit = CollectorSettings { limit: Some("5/s".parse()?), action: Some(Action::Wait) };
            builder = builder.limit(input, limit).limit_by(input, key.parse()?);
        }
        if let Ok(eps) = self.eps.try_into() {
            let (eps_threshold, window) = (Threshold::Eps(eps), Duration::from_millis(100));
            builder = builder.governor(GovernorSettings {
                eps_threshold,
                events_threshold: 1,
                window,
                ..Default::default()
            });
        }
        if let Ok(events) = self.queue_events.try_into() {
            builder = builder.queue(QueueSettings {
                limit: QueueSize::Events(events),
                when_full: self.when_full,
                reserve: None,
            });
        }
        if self.transfer_records > 0 {
            builder =
                builder.transfer_cache(TransferSettings { limit: self.transfer_records, resume_percent: 50 });
        }
        Ok(builder)
    }

    /// Checks what must hold at any moment.
    pub(crate) fn check(&self, status: &PipelineStatus) -> Result<(), Failure> {
        let it = status.ledger.totals();
        let queued = || status.ledger.destinations.values().map(|counts| counts.queued());
        let most_queued = queued().max().unwrap_or(0);
        if it.read != it.delivered + it.queued + it.dropped + it.filtered + it.unrouted
            || (!self.may_drop() && !(most_queued..=queued().sum()).contains(&it.queued))
            || (it.dropped > 0 && !self.may_drop())
        {
            return Err(format!("the ledger is wrong: {:?}", status.ledger).into());
        }
        Ok(())
    }
}
