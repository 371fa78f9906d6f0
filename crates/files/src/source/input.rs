use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Decoder, Decoding, StreamId};
use fishweir_seekstate::Settings;

use super::Archives;
use super::pattern::Filter;
use super::queue::Queue;
use crate::Labels;

/// One [`Files`](super::Files) as the user described it.
#[derive(Clone, Debug, Default)]
pub(super) struct Description {
    pub(super) name: String,
    pub(super) patterns: Vec<PathBuf>,
    pub(super) include: Vec<String>,
    pub(super) exclude: Vec<String>,
    pub(super) ignore_older: Option<Duration>,
    pub(super) starts_at_end: bool,
    pub(super) archives: Archives,
    pub(super) identity: Settings,
    pub(super) decoding: Decoding,
    pub(super) labels: Labels,
}

/// A [`Description`] made ready for use, with the work that is waiting for its turns.
pub(super) struct Input {
    pub(super) name: Arc<str>,
    pub(super) filter: Filter,
    pub(super) ignore_older: Option<Duration>,
    pub(super) starts_at_end: bool,
    pub(super) identity: Arc<Settings>,
    pub(super) decoder: Decoder,
    pub(super) labels: Labels,
    pub(super) queue: Queue,
    /// The streams to look at again, by monotonic time.
    pub(super) timers: BTreeSet<(Duration, StreamId)>,
    pub(super) backlog_bytes: u64,
}

impl Input {
    pub(super) fn new(description: &Description) -> Result<Self, String> {
        description.identity.validate().map_err(|error| error.to_string())?;
        if description.labels.host_segment == Some(0) {
            return Err("host_segment counts from 1".to_owned());
        }
        Ok(Self {
            name: description.name.as_str().into(),
            filter: Filter::new(&description.include, &description.exclude)?,
            ignore_older: description.ignore_older,
            starts_at_end: description.starts_at_end,
            identity: Arc::new(description.identity.clone()),
            decoder: Decoder::new(&description.decoding).map_err(|error| error.to_string())?,
            labels: description.labels.clone(),
            queue: Queue::default(),
            timers: BTreeSet::new(),
            backlog_bytes: 0,
        })
    }
}
