//! What each handler found when it looked at a feed, in words.

use fishweir_entities::{Action, Command, FeedKey, FeedRecord, Handler, Inspection, Time, format_seconds};
use serde::Serialize;

use crate::FeedFilter;

/// A handler event: which logic looked at which feed, and what it found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HandlerFinding {
    /// When it looked.
    pub at: Time,
    /// The feed.
    #[serde(flatten)]
    pub feed: FeedKey,
    /// The handler.
    pub handler: Handler,
    /// What it found or, if it is the operator, did.
    pub found: String,
}

/// Chooses handler events. By default it takes them all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HandlerQuery {
    /// The feeds, by name, tenant and kind. A state or a priority in it has no effect.
    pub feeds: FeedFilter,
    /// The handlers, or none for all.
    pub handlers: Vec<Handler>,
    /// The earliest time.
    pub since: Option<Time>,
    /// The most to return.
    pub limit: Option<usize>,
}

impl HandlerQuery {
    pub(crate) fn admits(&self, finding: &HandlerFinding) -> bool {
        self.feeds.admits_key(&finding.feed)
            && (self.handlers.is_empty() || self.handlers.contains(&finding.handler))
            && Some(finding.at) >= self.since
    }
}

impl HandlerFinding {
    /// The handler events of `record` from `since` on, except an operator's. Commits and trackers see a feed
    /// all the time, so they have one only when they take it up.
    pub(crate) fn of_record(record: &FeedRecord, since: Time) -> impl Iterator<Item = Self> {
        record.handler_events().iter().filter_map(move |event| {
            let at = if sees_every_event(event.handler) { event.first } else { event.last };
            let found = match event.handler {
                _ if at < since => return None,
                Handler::Operator => return None,
                Handler::Inspector => inspected(record.last_inspection()?),
                Handler::HealthTracker => match record.row(at).tier {
                    Some(tier) => format!("no tracker covers it; its tier is {tier}"),
                    None => "no tracker covered it".to_owned(),
                },
                _ => events_up_to(record.row(event.last).last_event),
            };
            Some(Self { at, feed: record.key().clone(), handler: event.handler, found })
        })
    }

    pub(crate) fn of_command(Command { feed, at, action }: Command) -> Self {
        let found = match action {
            Action::Ack(ack) => format!("acknowledged it until {}", ack.until),
            Action::Unack => "withdrew the acknowledgement".to_owned(),
            Action::Disable => "disabled it".to_owned(),
            Action::Enable => "enabled it".to_owned(),
            Action::Inspect => "asked for an inspection".to_owned(),
            Action::Inspected(inspection) => format!("inspected it: {}", inspected(&inspection)),
            Action::Set(own) => {
                let settings = [
                    own.delay_s.map(|delay_s| format!("delay {}", format_seconds(delay_s))),
                    own.latency_s.map(|latency_s| format!("latency {}", format_seconds(latency_s))),
                    own.priority.map(|priority| format!("priority {priority}")),
                ];
                format!("set {}", settings.into_iter().flatten().collect::<Vec<_>>().join(", "))
            }
            Action::Reset => "removed its own settings".to_owned(),
            Action::Forget => "forgot it".to_owned(),
            _ => "changed it".to_owned(),
        };
        Self { at, feed, handler: Handler::Operator, found }
    }
}

pub(crate) fn sees_every_event(handler: Handler) -> bool {
    matches!(handler, Handler::Commit | Handler::Tracker)
}

fn events_up_to(newest: Option<Time>) -> String {
    newest.map_or_else(|| "only data from the future".to_owned(), |newest| format!("events up to {newest}"))
}

fn inspected(inspection: &Inspection) -> String {
    match (&inspection.error, inspection.found) {
        (Some(error), _) => format!("the search failed: {error}"),
        (None, None) => format!("no events since {}", inspection.from),
        (None, newest) => events_up_to(newest),
    }
}
