//! SQL conditions and text templates over log events.
//!
//! A [`Condition`] is an SQL `WHERE` expression, compiled once to run over batches. A [`Template`] makes text,
//! such as a path, from an event. Both refer to an event's values by [`Name`].
//!
//! ```
//! use std::sync::Arc;
//! use fishweir_conditions::{Condition, Template};
//! use fishweir_event::{Batch, Metadata, StreamId, Timestamp};
//!
//! let mut batch = Batch::new();
//! batch.begin_run(StreamId::from_name("demo"), Arc::new(Metadata::new("web1", "demo", "app")));
//! batch.push(0, Timestamp::default(), b"started");
//! batch.push(8, Timestamp::default(), b"disk failed");
//!
//! let condition: Condition = "host like 'web%' and message like '%failed%'".parse()?;
//! let mut selected = Vec::new();
//! condition.select(&batch, &mut selected);
//! assert_eq!(selected, [false, true]);
//!
//! let template: Template = "{host}/{time:%Y-%m-%d}.log".parse()?;
//! let mut path = Vec::new();
//! template.render(&batch.events().next().unwrap(), &mut path, |value, out| value.write(out));
//! assert_eq!(path, b"web1/1970-01-01.log");
//! # Ok::<(), fishweir_conditions::ConditionError>(())
//! ```

mod arithmetic;
mod buffers;
mod compare;
mod compile;
mod condition;
mod error;
mod expression;
mod filter;
mod function;
mod list;
mod lookup;
mod name;
mod network;
mod parse;
mod path_segment;
mod pattern;
mod scalar;
mod selector;
mod template;
mod time;
mod time_format;
mod tokens;

pub use condition::Condition;
pub use error::ConditionError;
pub use name::Name;
pub use path_segment::{shorten_path_segment, write_path_segment};
pub use scalar::Scalar;
pub use selector::Selector;
pub use template::Template;
pub use time::interval_seconds;
// It exposes sqlparser's types.
#[doc(hidden)]
pub use tokens::tokenize;
