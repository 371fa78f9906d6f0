use std::time::Duration;

use anyhow::Result;
use fishweir::governor::{Bytes, Retention};
use fishweir_config::parse_duration;

use crate::args::StateArgs;
use crate::exit::{Exit, usage};
use crate::output::say;
use crate::output::text::{count, size};

const EXAMPLES: &str = "\
Events go a segment at a time, and never while a destination has yet to get them.

Examples:
  fishweir store prune --older-than 30d
  fishweir store prune --max-size 10GB
  fishweir store prune --config fishweir.toml       Apply the config's [retention]
  fishweir store prune --forget file:/srv/old.log   Give up what waits for a destination";

/// Look after the store
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fishweir store prune --older-than 30d")]
pub(crate) struct Store {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Prune(Prune),
}

/// Delete stored events, oldest first
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
struct Prune {
    #[command(flatten)]
    state: StateArgs,
    /// Delete what was stored longer ago than this, such as 30d
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Delete the oldest events until no more than this is kept, such as 10GB, or 0 for none
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Bytes>,
    /// Drop the events that wait for this destination, named as in `status`; repeatable
    #[arg(long, value_name = "DEST")]
    forget: Vec<String>,
}

impl Store {
    pub(super) fn run(self) -> Result<Exit> {
        let Command::Prune(Prune { state, older_than, max_size, forget }) = self.command;
        let (config, state_dir) = state.load()?;
        let mut retention = Retention { max_age: older_than, max_size };
        if retention == Retention::default() && forget.is_empty() {
            retention = config.retention;
            if retention == Retention::default() {
                return Err(usage(
                    "say what to delete: --older-than, --max-size, --forget, or a --config with [retention]",
                ));
            }
        }
        let pruned = fishweir::prune(state_dir, retention, &forget)?;
        let [removed, dropped, left] =
            [pruned.removed_events, pruned.dropped_events, pruned.stored_events].map(|it| count(it, "event"));
        if !forget.is_empty() {
            say(format_args!("Dropped {dropped} that waited for {}", forget.join(" and ")));
        }
        say(format_args!(
            "Removed {removed} and freed {}; the store still has {left}",
            size(pruned.freed_bytes)
        ));
        for (name, events) in &pruned.waiting {
            say(format_args!("Kept for {name}: {}, which --forget would drop", count(*events, "event")));
        }
        Ok(Exit::Done)
    }
}
