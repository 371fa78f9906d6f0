//! Three safeguards that protect a host from its logs, as state machines. They do no I/O, and time is an
//! argument: a monotonic [`Duration`](std::time::Duration) since any fixed start.
//!
//! | Safeguard | Limits |
//! |---|---|
//! | [`Governor`] | events a second, in total and for each collector; [`KeyedLimit`] for each key |
//! | [`QueueLimit`], with [`Retention`] | the disk space of stored events |
//! | [`TransferCache`] | the records that are ready for one destination and not yet written |
//!
//! ```
//! use std::time::Duration;
//! use fishweir_governor::{Amount, CollectorSettings, Governor, GovernorSettings, Hardware, State};
//!
//! let settings =
//!     GovernorSettings { eps_threshold: "1000".parse()?, events_threshold: 1, ..Default::default() };
//! let mut governor = Governor::new(settings, Hardware::default(), Duration::ZERO)?;
//! let flood = governor.add_collector("flood", CollectorSettings::default());
//! let quiet = governor.add_collector("quiet", CollectorSettings::default());
//!
//! // Ten times the threshold, for a whole window.
//! governor.record(flood, Amount::new(600_000, 60_000_000), true, Duration::ZERO);
//! let now = Duration::from_secs(60);
//! governor.handle_timeout(now);
//! assert_eq!(governor.poll_transition().map(|change| change.to), Some(State::Limiting));
//!
//! // The flood takes what it may and must then wait. The quiet collector need not.
//! let allowed = governor.allowance(flood, now).events;
//! governor.record(flood, Amount::new(allowed, allowed * 100), true, now);
//! assert!(governor.allowance(flood, now).is_none());
//! assert!(governor.allowance(quiet, now).events >= 500);
//! # Ok::<(), fishweir_governor::SettingError>(())
//! ```

mod amount;
mod collector;
mod cpu;
mod governor;
mod keyed_limit;
mod meter;
mod offer;
mod parse;
mod queue;
mod rate;
mod retention;
mod settings;
mod shares;
mod status;
mod stream_shares;
mod token_bucket;
mod transfer;
mod units;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

pub use amount::Amount;
pub use cpu::{CpuShare, Hardware};
pub use governor::{CollectorId, Governor};
pub use keyed_limit::KeyedLimit;
pub use offer::Offer;
pub use parse::SettingError;
pub use queue::{Admission, Disk, QueueChange, QueueLimit, QueueSettings, QueueUsage, Shortage, WhenFull};
pub use rate::{Quota, Rate};
pub use retention::{AgeClock, Removal, Retention, Segment, drop_oldest};
pub use settings::{Action, CollectorSettings, GovernorSettings};
pub use status::{CollectorStatus, CpuStatus, GovernorStatus, State, Transition, Window};
pub use transfer::{TransferCache, TransferChange, TransferSettings};
pub use units::{Bytes, QueueSize, Threshold};
