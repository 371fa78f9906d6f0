//! Finds out which feed is late and why, hears of it as it happens, and acknowledges it.

use std::error::Error;
use std::fs;
use std::time::Duration;

use fishweir::entities::{Ack, Action, Change, Priority, Rule, State, TenantSettings};
use fishweir::{FeedFilter, Feeds, Files, Pipeline, Timestamp};

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let (logs, state) = (dir.path().join("logs"), dir.path().join("state"));
    fs::create_dir(&logs)?;
    for (name, minutes_ago) in [("web", 0), ("billing", 20), ("backup", 300)] {
        let time = Timestamp::from_nanos(Timestamp::now().as_nanos() - minutes_ago * 60_000_000_000);
        fs::write(logs.join(format!("{name}.log")), format!("{time} {name} is at work\n"))?;
    }

    let billing = Rule {
        name: "*:billing".into(),
        delay: Some(Duration::from_mins(10)),
        priority: Some(Priority::Critical),
        ..Rule::default()
    };
    Pipeline::builder(&state)
        .source(Files::new(&logs))
        .feeds(TenantSettings { rules: vec![billing], ..TenantSettings::default() })
        .on_feed_change(|change: &Change| {
            println!("alert: {change}");
            Ok(())
        })
        .run_to_end()?;

    // This works from any process, whether or not the pipeline is running.
    let feeds = Feeds::open(&state)?;
    let backups = feeds.list(&FeedFilter::new().name("*:backup").state(State::Red))?;
    let ack = Ack { until: feeds.now().plus_s(3_600), note: "the tape is being changed".into() };
    feeds.apply(backups.iter().map(|row| row.key()), &Action::Ack(ack))?;
    for row in feeds.list(&FeedFilter::new())? {
        println!("{} is {}", row.key(), row.news());
    }
    Ok(())
}
