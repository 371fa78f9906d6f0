//! What a lane writes to.

use fishweir_event::{Fault, FaultKind, Sink, sink};

use super::direct_sinks::DirectSinks;
use super::routed_store::RoutedStore;

pub(crate) enum Output {
    Sink(Box<dyn Sink>),
    /// The store, when it has more than its main log.
    Routed(RoutedStore),
    /// It stands in for a [shared](super::SharedSink) sink that is elsewhere, and takes no events.
    Lent(Box<dyn Sink>),
}

impl Output {
    pub(crate) fn sink(&mut self) -> &mut dyn Sink {
        match self {
            Self::Sink(sink) | Self::Lent(sink) => &mut **sink,
            Self::Routed(store) => store,
        }
    }

    /// Takes the sink out, if it is a single one.
    pub(crate) fn lend(&mut self) -> Option<Box<dyn Sink>> {
        let absent = sink::from_fn(|_| Err(Fault::new(FaultKind::Fatal, "the ingest lane has the sink")));
        match std::mem::replace(self, Self::Lent(Box::new(absent))) {
            Self::Sink(sink) => return Some(sink),
            other => *self = other,
        }
        None
    }

    /// The sinks that it may borrow.
    pub(super) fn direct(&mut self) -> Option<&mut DirectSinks> {
        if let Self::Routed(store) = self { Some(&mut store.direct) } else { None }
    }
}
