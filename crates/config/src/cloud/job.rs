//! The keys that every scheduled source has.

#[cfg(feature = "jobs")]
use fishweir_connectors::jobs::{Job, Schedule, Scheduled, Windows};

use super::{Connector, Manner};
use crate::SourceConfig;
use crate::error::Invalid;
use crate::receiver::refuse_set;

impl SourceConfig {
    /// Its name, if it is a job.
    pub fn job_name(&self) -> Option<&str> {
        self.name
            .as_deref()
            .filter(|_| self.cloud().is_some_and(|it| Connector::manner(it) != Manner::Stream))
    }

    pub(super) fn check_job(&self) -> Result<(), Invalid> {
        if self.name.is_none() {
            return Err(Invalid::new("a job needs a name, under which its cursors are saved"));
        }
        #[cfg(feature = "jobs")]
        {
            self.parsed_schedule()?;
            let is_bad = self.workers.is_some_and(|it| !(1..=Scheduled::MAX_WORKERS).contains(&it));
            refuse_set("a job has from 1 to 20 workers", &[("workers", is_bad)])?;
            let is_bad = self
                .max_record_size
                .is_some_and(|it| !(1..=Scheduled::MAX_RECORD_BYTES as u64).contains(&it.0));
            refuse_set("it is from 1 byte to 64MiB", &[("max_record_size", is_bad)])?;
        }
        Ok(())
    }
}

#[cfg(feature = "jobs")]
impl SourceConfig {
    fn parsed_schedule(&self) -> Result<Option<Schedule>, Invalid> {
        self.schedule
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|fault| Invalid::new(fault).key("schedule"))
    }

    /// The source that runs `job`, with the schedule, limits, labels and rules of this one.
    pub(super) fn scheduled(&self, job: impl Job) -> Result<Scheduled, Invalid> {
        let mut source = Scheduled::new(self.name.clone().unwrap_or_default(), job);
        source = self.parsed_schedule()?.into_iter().fold(source, Scheduled::schedule);
        source = self.workers.into_iter().fold(source, Scheduled::workers);
        source = self.min_interval.into_iter().fold(source, Scheduled::min_interval);
        source = self
            .max_record_size
            .map(crate::source::size)
            .into_iter()
            .fold(source, Scheduled::max_record_bytes);
        Ok(source.labels(self.labels()).decoding(self.decoding()))
    }

    /// Puts its `lag`, `overlap`, `recheck` and `backfill` in place of a connector's own.
    pub(super) fn adjust(&self, windows: &mut Windows) {
        windows.lag = self.lag.unwrap_or(windows.lag);
        windows.overlap = self.overlap.unwrap_or(windows.overlap);
        windows.recheck = self.recheck.unwrap_or(windows.recheck);
        windows.backfill = self.backfill.unwrap_or(windows.backfill);
    }
}
