//! A destination's sink that the ingest lane borrows, to write it without the queue for as long as all is well.
//!
//! Only one writer has the sink at a time. It changes hands only while all that either has written to it is
//! committed or given up, and the one that gets it opens it at the committed mark.

use std::sync::{Arc, OnceLock};

use fishweir_event::{Fault, Sink};
use parking_lot::Mutex;

use crate::queue::Queues;
use crate::signal::Signal;

enum Place {
    /// The delivery lane's writer has it.
    Delivery,
    /// That writer has nothing to do, and either may take it.
    Offered(Box<dyn Sink>),
    /// The ingest lane's writer has it.
    Ingest,
    /// It failed there, and waits for the delivery lane.
    Returned(Box<dyn Sink>),
}

struct State {
    place: Place,
    /// The committed mark, unless the delivery lane has the sink.
    mark: Option<Vec<u8>>,
    fault: Option<Fault>,
}

/// What the delivery lane finds when it asks for its sink.
pub(super) enum Reclaimed {
    /// It is as the lane left it.
    Unused(Box<dyn Sink>),
    /// It must be opened again at `mark`.
    Failed { sink: Box<dyn Sink>, mark: Option<Vec<u8>>, fault: Fault },
}

pub(crate) struct SharedSink {
    pub(super) name: String,
    queues: Arc<Queues>,
    state: Mutex<State>,
    pub(super) ingest_writer: OnceLock<Arc<Signal>>,
    pub(super) delivery_writer: OnceLock<Arc<Signal>>,
}

impl SharedSink {
    /// The ingest lane starts with the sink, unless events wait for it.
    pub(crate) fn new(name: &str, queues: &Arc<Queues>, mark: Option<Vec<u8>>) -> Self {
        let place = if queues.has_waiting(name) { Place::Delivery } else { Place::Ingest };
        let (state, (ingest_writer, delivery_writer)) =
            (Mutex::new(State { place, mark, fault: None }), Default::default());
        Self { name: name.to_owned(), queues: queues.clone(), state, ingest_writer, delivery_writer }
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        matches!(self.state.lock().place, Place::Ingest)
    }

    pub(super) fn mark(&self) -> Option<Vec<u8>> {
        self.state.lock().mark.clone()
    }

    /// Records a mark that the ingest lane has committed.
    pub(super) fn committed(&self, mark: Vec<u8>) {
        self.state.lock().mark = Some(mark);
    }

    /// Called by the delivery lane, once it has committed all that it has read, up to `mark`.
    pub(super) fn offer(&self, sink: Box<dyn Sink>, mark: Option<Vec<u8>>) {
        *self.state.lock() = State { place: Place::Offered(sink), mark, fault: None };
        self.ingest_writer.get().inspect(|signal| signal.raise());
    }

    /// Called by the ingest lane, while it has nothing uncommitted in the queue. New events must not overtake
    /// those that wait there.
    pub(super) fn borrow(&self) -> Option<Box<dyn Sink>> {
        let place = &mut self.state.lock().place;
        match std::mem::replace(place, Place::Ingest) {
            Place::Offered(sink) if !self.queues.has_waiting(&self.name) => return Some(sink),
            other => *place = other,
        }
        None
    }

    /// Keeps a `fault` of the borrowed sink for the delivery lane to report, and returns one like it.
    pub(super) fn failed(&self, fault: Fault) -> Fault {
        let copy = Fault::new(fault.kind(), fault.to_string());
        self.state.lock().fault.get_or_insert(fault);
        copy
    }

    /// Whether it has failed, and has yet to be given back.
    pub(super) fn has_failed(&self) -> bool {
        let state = self.state.lock();
        matches!(state.place, Place::Ingest) && state.fault.is_some()
    }

    /// Called by the ingest lane after a fault, once the mark can no longer move.
    pub(super) fn give_back(&self, sink: Box<dyn Sink>) {
        self.state.lock().place = Place::Returned(sink);
        self.delivery_writer.get().inspect(|signal| signal.raise());
    }

    /// Gives the delivery lane its sink, unless the ingest lane has it.
    pub(super) fn reclaim(&self) -> Option<Reclaimed> {
        let State { place, mark, fault } = &mut *self.state.lock();
        match std::mem::replace(place, Place::Delivery) {
            Place::Offered(sink) | Place::Returned(sink) => {
                return Some(match fault.take() {
                    Some(fault) => Reclaimed::Failed { sink, mark: mark.clone(), fault },
                    None => Reclaimed::Unused(sink),
                });
            }
            other => *place = other,
        }
        None
    }
}
