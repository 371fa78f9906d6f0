//! The subcommands about one feed.

use std::time::Duration;

use anyhow::Result;
use fishweir::entities::{FeedKey, Inspection, Time, format_seconds};
use fishweir::store::Feed;
use fishweir::{Feeds, Timestamp};

use crate::exit::Exit;
use crate::output::Column::{Left, Right};
use crate::output::text::local_time;
use crate::output::{Out, Table, say};

/// How long `inspect` waits for a running pipeline's answer.
const INSPECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn local(time: Time) -> String {
    local_time(Timestamp::from_nanos(time.as_nanos())).to_string()
}

fn describe(inspection: &Inspection) -> String {
    let result = match (&inspection.error, inspection.found) {
        (None, Some(newest)) => format!("found events up to {}", local(newest)),
        (None, None) => "found none".to_owned(),
        (Some(error), _) => format!("failed: {error}"),
    };
    format!(
        "searched for events since {}, took {} ms and {result}",
        local(inspection.from),
        inspection.took_ms
    )
}

pub(super) fn inspect(feeds: &Feeds, key: &FeedKey, json: bool) -> Result<Exit> {
    let Some(inspection) = feeds.inspect(key, INSPECT_TIMEOUT)? else {
        say(
            "fishweir: the running pipeline has not answered yet; `fishweir feeds show` will have the result",
        );
        return Ok(Exit::Incomplete);
    };
    Out::print(|out| {
        if json { out.json(&inspection) } else { out.line(format!("{key}: {}", describe(&inspection))) }
    })?;
    Ok(Exit::done_if(inspection.error.is_none()))
}

pub(super) fn show(feeds: &Feeds, key: &FeedKey, json: bool) -> Result<()> {
    let feed = feeds.show(key)?;
    if json {
        return Out::print(|out| out.json(&feed));
    }
    let mut changes = Table::new(&[Left("CHANGED"), Left("FROM"), Left("TO"), Right("DELAY")]);
    for change in &feed.changes {
        let from = change.from.map_or("new", |state| state.as_str());
        changes.row(&[&local(change.at), &from, &change.to, &format_seconds(change.delay_s)]);
    }
    let mut handlers = Table::new(&[Left("HANDLER"), Left("FIRST"), Left("LAST"), Right("TIMES")]);
    for event in &feed.handlers {
        handlers.row(&[&event.handler, &local(event.first), &local(event.last), &event.count]);
    }
    Out::print(|out| {
        out.line(format_args!("{key} is {}", feed.row.news()))?;
        for table in [facts(&feed, feeds), changes, handlers].iter().filter(|table| !table.is_empty()) {
            out.line("")?;
            out.table(table)?;
        }
        Ok(())
    })
}

fn facts(feed: &Feed, feeds: &Feeds) -> Table {
    let Feed { row, overrides, .. } = feed;
    let moment = |time: Option<Time>| time.map_or_else(|| "never".to_owned(), local);
    let origin = |is_own: bool| if is_own { ", set for this feed" } else { "" };
    let learned = if row.is_learned { ", learned" } else { origin(overrides.delay_s.is_some()) };
    let next = match row.next_inspection {
        None => "none is planned".to_owned(),
        Some(_) if !feeds.is_running() => "once a pipeline is following".to_owned(),
        Some(due) if due <= feeds.now() => "due now".to_owned(),
        Some(due) => local(due),
    };
    let last = feed.last_inspection.as_ref().map(|last| format!("{}: {}", local(last.at), describe(last)));
    let latency_limit =
        format!("{}{}", format_seconds(row.latency_limit_s), origin(overrides.latency_s.is_some()));
    let lines = [
        (
            "Delay",
            format!("{} (limit {}{learned})", format_seconds(row.delay_s), format_seconds(row.delay_limit_s)),
        ),
        ("Latency", format!("{} (limit {latency_limit})", format_seconds(row.latency_s))),
        ("Priority", format!("{}{}", row.priority, origin(overrides.priority.is_some()))),
        ("Note", row.ack.as_ref().map(|ack| ack.note.clone()).unwrap_or_default()),
        ("Newest event", moment(row.last_event)),
        ("Last arrival", moment(row.last_arrival)),
        ("Events", format!("{}; {} in the last 24 hours", row.events, feed.volume.iter().sum::<u64>())),
        ("Tier", row.tier.map_or("none", |tier| tier.as_str()).to_owned()),
        ("Tracker ran", moment(row.tracker_runtime)),
        ("Health tracker ran", moment(row.tracker_health_runtime)),
        ("Last inspection", last.unwrap_or_else(|| "never".to_owned())),
        ("Next inspection", next),
    ];
    let mut table = Table::new(&[Left(""), Left("")]);
    lines.iter().filter(|(_, value)| !value.is_empty()).for_each(|(label, value)| table.row(&[label, value]));
    table
}
