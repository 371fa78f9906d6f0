//! Options that several commands share.

mod filter;
mod pipeline;
mod source;
mod state;
mod time;
mod tls;

pub(crate) use filter::FilterArgs;
pub(crate) use pipeline::PipelineArgs;
pub(crate) use state::StateArgs;
