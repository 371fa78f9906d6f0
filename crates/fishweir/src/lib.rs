//! An embeddable log-ingest pipeline that reads each line exactly once.

pub use fishweir_engine::{
    Builder, Delivery, Error, ErrorKind, Pipeline, Pull, PullError, Push, PushError, Pusher, Report, Status,
    Stopper,
};
pub use fishweir_event::source::Mode;
pub use fishweir_event::{
    Batch, Edit, Event, Fault, FaultKind, Format, Metadata, Notice, NoticeKind, Sink, Source, StreamId,
    Timestamp, sink, source,
};
pub use fishweir_files::{FileSink, StdoutSink};
pub use {
    fishweir_event as event, fishweir_files as files, fishweir_offsets as offsets,
    fishweir_seekstate as seekstate, fishweir_store as store,
};
