//! The bounded histories of a feed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::rhythm::Gaps;
use crate::{Handler, State, Time};

const MAX_CHANGES: usize = 16;
const MAX_HANDLER_EVENTS: usize = 16;
const MAX_INPUTS: usize = 8;
const VOLUME_HOURS: usize = 24;

/// A change in a feed's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StateChange {
    /// When it was noticed.
    pub at: Time,
    /// The state before, unless the feed was new.
    pub from: Option<State>,
    /// The state after.
    pub to: State,
    /// The feed's delay at that time.
    pub delay_s: u64,
}

/// A handler updated a feed, once or several times in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HandlerEvent {
    /// The handler.
    pub handler: Handler,
    /// The first time.
    pub first: Time,
    /// The last time.
    pub last: Time,
    /// In how many different seconds.
    pub count: u32,
}

/// The result of a targeted search.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inspection {
    /// When it ended.
    pub at: Time,
    /// The earliest event time it asked for.
    pub from: Time,
    /// How long it took.
    pub took_ms: u64,
    /// The newest event time it found, if any.
    pub found: Option<Time>,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

/// The lists have no spare capacity, because there may be a million feeds and most never fill them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) changes: Box<[StateChange]>,
    pub(crate) handler_events: Box<[HandlerEvent]>,
    pub(crate) inspection: Option<Box<Inspection>>,
    /// The inputs that the feed has come through.
    pub(crate) inputs: Arc<[String]>,
    /// Events by hour of arrival. New entries evict old ones, and age does not, so a clock step loses none.
    volume: Box<[(i64, u64)]>,
    pub(crate) gaps: Gaps,
}

/// The last `max` of `list` and `item`.
pub(crate) fn pushed<T: Clone, L: FromIterator<T>>(list: &[T], item: T, max: usize) -> L {
    list[(list.len() + 1).saturating_sub(max)..].iter().cloned().chain([item]).collect()
}

/// Combines `value` into the entry for `period`.
pub(crate) fn accumulate(
    list: &mut Box<[(i64, u64)]>,
    period: i64,
    value: u64,
    max: usize,
    combine: fn(u64, u64) -> u64,
) {
    match list.iter_mut().rfind(|entry| entry.0 == period) {
        Some(entry) => entry.1 = combine(entry.1, value),
        None => *list = pushed(list, (period, value), max),
    }
}

impl History {
    pub(crate) fn add_change(&mut self, change: StateChange) {
        self.changes = pushed(&self.changes, change, MAX_CHANGES);
    }

    pub(crate) fn add_handler_event(&mut self, handler: Handler, now: Time) {
        if let Some(event) = self.handler_events.last_mut().filter(|event| event.handler == handler) {
            event.count = event.count.saturating_add(u32::from(event.last != now));
            event.last = now;
        } else {
            let event = HandlerEvent { handler, first: now, last: now, count: 1 };
            self.handler_events = pushed(&self.handler_events, event, MAX_HANDLER_EVENTS);
        }
    }

    /// Adds `input` to the feed's inputs. `latest` is the list that was built last, so that feeds with the
    /// same inputs share one allocation.
    pub(crate) fn add_input(&mut self, input: &str, latest: &mut Arc<[String]>) {
        if !self.inputs.iter().any(|known| known == input) {
            let inputs: Vec<_> = pushed(&self.inputs, input.to_owned(), MAX_INPUTS);
            if **latest != inputs {
                *latest = inputs.into();
            }
            self.inputs = Arc::clone(latest);
        }
    }

    pub(crate) fn count(&mut self, events: u64, arrival: Time) {
        let hour = arrival.as_secs().div_euclid(3_600);
        accumulate(&mut self.volume, hour, events, VOLUME_HOURS, u64::saturating_add);
    }

    pub(crate) fn volume(&self, now: Time) -> [u64; VOLUME_HOURS] {
        let first = now.as_secs().div_euclid(3_600) - (VOLUME_HOURS as i64 - 1);
        std::array::from_fn(|hour| {
            self.volume.iter().find(|entry| entry.0 == first + hour as i64).map_or(0, |entry| entry.1)
        })
    }
}
