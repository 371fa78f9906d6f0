//! An embeddable log-ingest pipeline that reads each line exactly once.
//!
//! A [`Pipeline`] takes events from [`Source`]s to [`Sink`]s, on threads of its own, and remembers in a state
//! folder how far it has come. It needs no async runtime, config file or global state.
//!
//! ```
//! use fishweir::{FileSink, Format, Metadata, Pipeline, Push};
//!
//! # let dir = tempfile::tempdir()?;
//! # let (state, out) = (dir.path().join("state"), dir.path().join("out.log"));
//! let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
//! let pipeline = Pipeline::builder(state).source(source).sink(FileSink::new(&out, Format::Raw)).spawn()?;
//! pusher.send("order placed")?;
//! pipeline.shutdown()?;
//! assert_eq!(std::fs::read_to_string(out)?, "order placed\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each module is a crate that can also be used alone. The feature `receivers` adds the sources that listen,
//! `config` the command's TOML file, `console` the web console, and `clickhouse`, `elasticsearch`, `hec`, `http`,
//! `kafka`, `kubernetes`, `loki`, `otlp`, `pulsar` and `syslog` those connectors. `jobs` adds the scheduler, and
//! `cloud` every cloud source. `async` adds methods to await under any
//! executor, `tracing` a layer that pushes a program's logs, and `testkit` tools for a program's tests.
//!
//! Settings such as [`Decoding`] gain fields in later releases, so end each with `..Default::default()`.

pub use fishweir_conditions::{Condition, Selector};
#[cfg(feature = "config")]
pub use fishweir_config as config;
// Each connector's feature turns on this optional dependency.
#[cfg(feature = "fishweir-connectors")]
pub use fishweir_connectors as connectors;
#[cfg(feature = "console")]
pub use fishweir_console as console;
#[cfg(feature = "tracing")]
pub use fishweir_engine::PushLayer;
pub use fishweir_engine::{
    Alert, AlertFilter, AlertHook, Builder, Delivery, DestinationHealth, DestinationState, Error, ErrorKind,
    Failure, FeedHook, FiringHook, Health, InputPreview, InputStatus, Notices, Outcome, Pipeline,
    PipelineStatus, Placement, PreviewedEvent, Problem, Pruned, Pull, PullError, Push, PushError, Pusher,
    QueueStatus, Replay, Report, RuleStatus, SafeguardStatus, Stopper, Topic, TransferStatus, prune,
};
pub use fishweir_engine::{FieldError, NewEvent};
pub use fishweir_event::source::Mode;
pub use fishweir_event::threads;
pub use fishweir_event::{
    Batch, Decoding, DeserializeError, Edit, Event, EventId, Fault, FaultKind, Format, Labels, Metadata,
    Notice, NoticeKind, OwnedEvent, Parser, Receipt, Sink, Source, StreamId, Timestamp, Value, Verdict, sink,
    source,
};
pub use fishweir_files::{
    Cursor, Docker, FileSink, Files, Kubernetes, Paths, Ssh, Stdin, StdoutSink, Tail, TailBatch,
    TemplatedFileSink,
};
pub use fishweir_journald::{self as journald, Journal};
#[cfg(feature = "query")]
pub use fishweir_query as query;
#[cfg(feature = "receivers")]
pub use fishweir_receivers as receivers;
pub use fishweir_rules::{EventEditor, Rule, RuleSet};
pub use fishweir_store::{FeedFilter, Feeds};
#[cfg(feature = "testkit")]
pub use fishweir_testkit as testkit;
pub use {
    fishweir_conditions as conditions, fishweir_entities as entities, fishweir_event as event,
    fishweir_files as files, fishweir_governor as governor, fishweir_offsets as offsets,
    fishweir_rules as rules, fishweir_seekstate as seekstate, fishweir_store as store,
};
