//! The subcommands that change feeds.

use anyhow::Result;
use fishweir::entities::{Ack, Action, FeedRow, Overrides, Priority};
use fishweir::{FeedFilter, Feeds};
use fishweir_config::parse_duration;

use super::show::local;
use crate::exit::usage;
use crate::output::text::count;
use crate::output::{Out, say};

#[derive(clap::Args)]
pub(super) struct Names {
    /// The feeds, such as main:access, or globs
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

#[derive(clap::Subcommand)]
pub(super) enum Change {
    /// Mark feeds as known for a while, so that --check passes over them
    #[command(after_help = "Examples:\n  fishweir feeds ack 'main:backup*' --for 2d --note 'new tape drive'")]
    Ack {
        #[command(flatten)]
        names: Names,
        /// For how long, up to a year
        #[arg(long = "for", value_name = "DURATION", default_value = "24h", value_parser = parse_seconds)]
        for_s: u64,
        /// Why
        #[arg(long, default_value = "", hide_default_value = true)]
        note: String,
    },
    /// Withdraw an acknowledgement
    #[command(after_help = "Examples:\n  fishweir feeds unack main:backup")]
    Unack(Names),
    /// Stop monitoring feeds until they are enabled
    #[command(after_help = "Examples:\n  fishweir feeds disable 'old*' --kind host")]
    Disable(Names),
    /// Monitor feeds again
    #[command(after_help = "Examples:\n  fishweir feeds enable main:backup")]
    Enable(Names),
    /// Give feeds their own limits or priority, which come before the config's
    #[command(after_help = "Examples:\n  fishweir feeds set main:backup --delay 26h --priority high")]
    #[command(group = clap::ArgGroup::new("setting").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        names: Names,
        /// The delay limit
        #[arg(long, group = "setting", value_name = "DURATION", value_parser = parse_seconds)]
        delay: Option<u64>,
        /// The latency limit
        #[arg(long, group = "setting", value_name = "DURATION", value_parser = parse_seconds)]
        latency: Option<u64>,
        /// low, medium, high or critical
        #[arg(long, group = "setting")]
        priority: Option<Priority>,
    },
    /// Remove what `set` gave
    #[command(after_help = "Examples:\n  fishweir feeds reset main:backup")]
    Reset(Names),
    /// Remove feeds and their histories; new data brings one back
    #[command(after_help = "Examples:\n  fishweir feeds forget web7 --kind host")]
    Forget(Names),
}

fn parse_seconds(text: &str) -> Result<u64, String> {
    let seconds = parse_duration(text).map_err(|error| error.to_string())?.as_secs();
    if seconds > 0 { Ok(seconds) } else { Err("it must be at least 1s".to_owned()) }
}

impl Change {
    pub(super) fn names(&self) -> &[String] {
        let (Self::Ack { names, .. }
        | Self::Unack(names)
        | Self::Disable(names)
        | Self::Enable(names)
        | Self::Set { names, .. }
        | Self::Reset(names)
        | Self::Forget(names)) = self;
        &names.names
    }

    /// With `json`, prints the feeds as they are after the change.
    pub(super) fn run(&self, feeds: &Feeds, rows: &[FeedRow], json: bool) -> Result<()> {
        let (action, done) = match *self {
            Self::Ack { for_s, .. } if for_s > Ack::LONGEST_S => {
                return Err(usage("--for is over a year; `fishweir feeds disable` has no expiry"));
            }
            Self::Ack { for_s, ref note, .. } => {
                let until = feeds.now().plus_s(for_s);
                (
                    Action::Ack(Ack { until, note: note.clone() }),
                    format!("acknowledged until {}", local(until)),
                )
            }
            Self::Unack(_) => (Action::Unack, "no longer acknowledged".into()),
            Self::Disable(_) => (Action::Disable, "disabled".into()),
            Self::Enable(_) => (Action::Enable, "enabled".into()),
            Self::Set { delay: delay_s, latency: latency_s, priority, .. } => {
                (Action::Set(Overrides { delay_s, latency_s, priority }), "changed".into())
            }
            Self::Reset(_) => (Action::Reset, "back to the config's settings".into()),
            Self::Forget(_) => (Action::Forget, "forgotten".into()),
        };
        feeds.apply(rows.iter().map(FeedRow::key), &action)?;
        match rows {
            [only] => say(format_args!("{}: {done}", only.key())),
            _ => say(format_args!("{}: {done}", count(rows.len() as u64, "feed"))),
        }
        if json {
            let keys: std::collections::HashSet<_> = rows.iter().map(FeedRow::key).collect();
            let all = feeds.list(&FeedFilter::new())?;
            Out::print_json(all.iter().filter(|row| keys.contains(&row.key())))?;
        }
        Ok(())
    }
}
