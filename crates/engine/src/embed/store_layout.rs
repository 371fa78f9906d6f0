//! Decides which of the store's logs carries each destination's events in a run, and makes their sink.

use std::sync::Arc;

use fishweir_governor::{Amount, Retention};
use fishweir_store::{Sealer, StateWriter, StoreSink};

use crate::lane::{DirectSinks, Log, Output, RoutedStore, join_marks};
use crate::maintenance::RETENTION_STEPS;
use crate::queue::Queues;
use crate::routes::Routes;

/// A segment is deleted whole, so segments are kept small in a log that is only a queue.
const QUEUE_SEGMENT_BYTES: u64 = 16 << 20;

pub(super) struct StoreLayout {
    /// Every log. Those that get events in this run come first.
    pub(super) logs: Vec<Log>,
    /// For each log that gets events, the name of a destination that it serves.
    pub(super) outputs: Vec<String>,
}

impl StoreLayout {
    /// The main log holds what the store takes, or every event if the store is no destination. It serves the
    /// `destinations` that take the same, and each of the others gets a log of its own. So does one that `may_be_direct`,
    /// unless the store takes its events anyway: a log that others share could not leave out its events.
    pub(super) fn new(
        queues: &mut Queues,
        routes: &Routes,
        keeps_events: bool,
        destinations: &[String],
        may_be_direct: &[String],
    ) -> Self {
        let shares_main = |name: &String| {
            let is_same = if keeps_events {
                routes.are_same(name, StoreSink::NAME)
            } else {
                !routes.has_route(name) && !may_be_direct.contains(name)
            };
            // A destination reads the main log first, so new events there would overtake those in its own.
            is_same && queues.own(name).is_none_or(|own| own.waiting().is_empty())
        };
        let (shared, apart): (Vec<_>, Vec<_>) = destinations.iter().cloned().partition(shares_main);
        let mut outputs =
            Vec::from_iter(keeps_events.then(|| StoreSink::NAME.to_owned()).or(shared.first().cloned()));
        let mut logs =
            Vec::from_iter((!outputs.is_empty()).then(|| Log::new(queues.main(), keeps_events, shared)));
        for name in apart {
            logs.push(Log::new(&queues.own_or_new(&name), false, vec![name.clone()]));
            outputs.push(name);
        }
        for queue in queues.all() {
            if !logs.iter().any(|log| Arc::ptr_eq(&log.queue, queue)) {
                logs.push(Log::new(queue, false, Vec::new()));
            }
        }
        Self { logs, outputs }
    }

    /// The index of the log that `destination` has to itself in this run.
    pub(super) fn own_log(&self, destination: &str) -> Option<usize> {
        self.logs.iter().position(|log| log.queue.owner.is_some() && log.destinations == [destination])
    }

    /// The committed mark of the logs.
    pub(super) fn mark(&self, state: &StateWriter) -> Option<Vec<u8>> {
        match &self.logs[..] {
            [main] => state.mark(&main.queue.mark_name()).map(<[u8]>::to_vec),
            logs => Some(join_marks(logs.iter().map(|log| state.mark(&log.queue.mark_name())))),
        }
    }

    /// The sink, whose segments hold no more than `segment_size`, and the sealer of each log.
    pub(super) fn sink(
        &self,
        segment_size: Amount,
        retention: Retention,
        direct: DirectSinks,
    ) -> (Output, Vec<Sealer>) {
        let kept_bytes = retention.max_size.map(|size| (size.0 / u64::from(RETENTION_STEPS)).max(4096));
        let sink_of = |Log { queue, is_kept, destinations, .. }: &Log| {
            let bounds =
                [kept_bytes.filter(|_| queue.owner.is_none()), (!is_kept).then_some(QUEUE_SEGMENT_BYTES)];
            let sink = StoreSink::with_segments(queue.segments.clone())
                .segment_bytes(bounds.into_iter().flatten().fold(segment_size.bytes, u64::min))
                .segment_events(segment_size.events);
            // Nothing else would end the last segment of a log that is out of use, so it would never be deleted.
            if destinations.is_empty() && !is_kept && self.logs.len() > 1 {
                sink.sealer().seal(queue.committed_end().segment);
            }
            sink
        };
        let mut sinks: Vec<_> = self.logs.iter().map(sink_of).collect();
        let sealers = sinks.iter().map(StoreSink::sealer).collect();
        match sinks.pop_if(|_| self.logs.len() == 1) {
            Some(main) => (Output::Sink(Box::new(main)), sealers),
            None => (Output::Routed(RoutedStore::new(sinks, direct)), sealers),
        }
    }
}
