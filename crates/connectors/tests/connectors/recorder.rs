//! A destination that keeps what it is given, and can be made to fail.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fishweir_engine::{Error, Pipeline};
use fishweir_event::{Batch, Event, Fault, FaultKind, Notice, Sink, Source, sink};

use crate::fixture::Fixture;

#[derive(Clone)]
pub(crate) struct Recorder {
    batches: Arc<Mutex<Vec<Batch>>>,
    /// It is down once it has this many batches.
    limit: Arc<AtomicUsize>,
    notices: Arc<Mutex<Vec<Notice>>>,
}

impl Recorder {
    pub(crate) fn new() -> Self {
        Self::down_after(usize::MAX)
    }

    pub(crate) fn down_after(batches: usize) -> Self {
        Self { batches: Arc::default(), limit: Arc::new(batches.into()), notices: Arc::default() }
    }

    #[cfg(feature = "aws-kinesis")]
    pub(crate) fn recover(&self) {
        self.limit.store(usize::MAX, Ordering::SeqCst);
    }

    /// Runs a pipeline from `source` to this destination, to the end.
    pub(crate) fn ingest(&self, fixture: &Fixture, source: impl Source) -> Result<(), Error> {
        let builder = fixture.builder().give_up_after(Duration::from_secs(20));
        let report = builder.source(source).sink(self.sink()).run_to_end()?;
        self.notices.lock().unwrap().extend(report.notices);
        Ok(())
    }

    /// The error of a run to the end, or else its notices.
    #[cfg(all(feature = "google-monitoring", feature = "google-pubsub"))]
    pub(crate) fn error_or_notices(&self, fixture: &Fixture, source: impl Source) -> String {
        self.ingest(fixture, source).map_or_else(|error| error.to_string(), |()| self.notices().join("\n"))
    }

    pub(crate) fn follow(&self, fixture: &Fixture, source: impl Source) -> Pipeline {
        let pipeline = fixture.builder().source(source).sink(self.sink()).spawn().unwrap();
        let (notices, kept) = (pipeline.notices(), self.notices.clone());
        std::thread::spawn(move || notices.for_each(|notice| kept.lock().unwrap().push(notice)));
        pipeline
    }

    fn sink(&self) -> impl Sink {
        let recorder = self.clone();
        sink::from_fn(move |batch| {
            let mut batches = recorder.batches.lock().unwrap();
            if batches.len() >= recorder.limit.load(Ordering::SeqCst) {
                return Err(Fault::new(FaultKind::Temporary, "down"));
            }
            batches.push(batch.clone());
            Ok(())
        })
    }

    pub(crate) fn each<T>(&self, show: impl Fn(Event<'_>) -> T) -> Vec<T> {
        self.batches.lock().unwrap().iter().flat_map(Batch::events).map(show).collect()
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        self.each(|event| event.text().into_owned())
    }

    /// Each notice as its kind and its message.
    pub(crate) fn notices(&self) -> Vec<String> {
        let notices = self.notices.lock().unwrap();
        notices.iter().map(|it| format!("{}: {}", it.kind.as_str(), it.message)).collect()
    }
}
