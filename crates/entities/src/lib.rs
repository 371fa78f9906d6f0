//! Tells which log feed is late, by how much, and why. It does no I/O, and time is an argument.
//!
//! A [`Monitor`] takes [`Summary`]s of events, [`Facts`] about inputs, operators' [`Command`]s and the
//! results of searches. It gives [`FeedNotice`]s, the [`Search`]es that are due, the [`FeedRecord`]s to save, and
//! its next deadline. A saved record is all it takes to work out a feed's [`FeedRow`] at any later time.
//!
//! ```
//! use fishweir_entities::{FeedKey, Monitor, State, Summary, Tier, Time, Times};
//!
//! let start: Time = "2027-03-01T09:00:00Z".parse()?;
//! let mut monitor = Monitor::new(Vec::new(), [], start)?;
//! let times = Times::of([start.as_nanos()], start).ok_or("no events")?;
//! monitor.observe(&Summary::new("main", "access", "", times), "files", start);
//!
//! let later = start.plus_s(5 * 3600);
//! monitor.handle_timeout(later);
//! let notice = monitor.poll_notice().ok_or("no notice")?;
//! assert_eq!(notice.to_string(), r#"source feed "main:access" is red: delay 5h; the producer is silent"#);
//!
//! let row = monitor.record(&FeedKey::source("main:access")).ok_or("no feed")?.row(later);
//! assert_eq!((row.state, row.delay_s, row.tier), (State::Red, 5 * 3600, Some(Tier::Day)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cause;
mod command;
mod count;
mod duration;
mod format_1;
mod health;
mod history;
mod hours;
mod inputs;
mod key;
mod keywords;
mod monitor;
mod notice;
mod outage;
mod parents;
mod policy;
mod producers;
mod record;
mod rhythm;
mod row;
mod schedule;
mod search;
mod settings;
mod skew;
mod summary;
mod tenant;
mod time;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

pub use cause::Cause;
pub use command::{Ack, Action, Command, Overrides, UnknownFeed};
pub use format_1::FeedRecordV1;
pub use history::{HandlerEvent, Inspection, StateChange};
pub use hours::Hours;
pub use inputs::{Facts, JobFacts};
pub use key::FeedKey;
pub use keywords::{AnomalyKind, Handler, Kind, Priority, State, Tier};
pub use monitor::{Monitor, Save};
pub use notice::{Change, FeedNotice};
pub use outage::Outage;
pub use record::FeedRecord;
pub use rhythm::{Anomaly, HourlyRates};
pub use row::{Check, FeedRow};
pub use search::{Purpose, Query, Search, SearchError, Searcher};
pub use settings::{Filter, Inspector, Maintenance, Rule, SettingError, TenantSettings, Tracker};
pub use summary::{FUTURE_TOLERANCE_S, Summary, Times};
pub use time::{Time, format_seconds};
