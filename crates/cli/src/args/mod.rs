//! Options that several commands share.

mod filter;
mod pipeline;
mod state;
mod time;

pub(crate) use filter::FilterArgs;
pub(crate) use pipeline::PipelineArgs;
pub(crate) use state::StateArgs;
pub(crate) use time::parse_time;
