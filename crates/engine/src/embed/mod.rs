//! What an embedder calls to build a pipeline, run it, and pass events in and out.

mod assembly;
mod builder;
mod notices;
mod pipeline;
mod preview;
mod pull;
mod push;
mod replay;
mod store_layout;

pub use assembly::Assembly;
pub use builder::Builder;
pub use notices::Notices;
pub use pipeline::{Pipeline, PipelineHandle};
pub use preview::{InputPreview, Outcome, Placement, PreviewedEvent};
pub use pull::{Delivery, Pull, PullError};
#[cfg(feature = "tracing")]
pub use push::PushLayer;
pub use push::{FieldError, NewEvent, Push, PushError, Pusher};
pub use replay::Replay;
