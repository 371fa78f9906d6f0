//! `offsets clear`, `offsets reset` and `offsets forget`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use fishweir::store::{ClearPreview, OffsetError, Offsets};

use crate::exit::{Exit, usage};
use crate::output::say;
use crate::output::text::{count, size};

#[derive(clap::Subcommand)]
pub(super) enum Rewind {
    /// Remove all of a node's offsets, and return it to its first sync
    #[command(after_help = "Examples:\n  fishweir offsets clear --node local")]
    Clear {
        /// The node, as `fishweir offsets` shows it; this machine is `local`
        #[arg(long)]
        node: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Mark one file CLEARED, so that it is read again from its start
    #[command(after_help = "Examples:\n  fishweir offsets reset /var/log/app.log.1.gz")]
    Reset {
        /// Its path
        file: PathBuf,
        /// Its node, if several have a file at that path
        #[arg(long)]
        node: Option<String>,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Remove a node that is no longer read, with its offsets
    #[command(after_help = "Examples:\n  fishweir offsets forget --node web9")]
    Forget {
        /// The node, as `fishweir status` shows it
        #[arg(long)]
        node: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

impl Rewind {
    /// Options of the list are refused, because a user might expect them to narrow what is cleared.
    pub(super) fn run(self, offsets: &Offsets, has_list_options: bool) -> Result<Exit> {
        if has_list_options {
            return Err(usage(
                "the options that filter, sort and format the list do not apply to clear, reset and forget",
            ));
        }
        let done = match self {
            Self::Clear { node, yes } => clear(offsets, &node, yes),
            Self::Reset { file, node, yes } => reset(offsets, file, node.as_deref(), yes),
            Self::Forget { node, yes } => forget(offsets, &node, yes),
        };
        let Some(done) = done? else {
            say("fishweir: nothing was changed");
            return Ok(Exit::Incomplete);
        };
        say(format_args!("fishweir: {done}"));
        Ok(Exit::Done)
    }
}

fn clear(offsets: &Offsets, name: &str, yes: bool) -> Result<Option<String>> {
    let node = offsets.node(name).map_err(usage_unless_state_error)?;
    let preview = offsets.preview_clear(name).map_err(usage_unless_state_error)?;
    say(format_args!(
        "fishweir: warning: this removes the offsets of {} of the node {name}, and returns it to its first sync.",
        count(preview.offsets, "file"),
    ));
    consequences(&preview).iter().for_each(|line| say(format_args!("  {line}")));
    if !(yes || confirm("Clear the whole node?")?) {
        return Ok(None);
    }
    let removed = offsets.clear(name).map_err(usage_unless_state_error)?;
    Ok(Some(format!(
        "removed {} of the node {name}; {}",
        count(removed, "offset"),
        next_reader(node.checked)
    )))
}

fn consequences(preview: &ClearPreview) -> Vec<String> {
    let repeated = format!("{} in {}", count(preview.repeated_events, "event"), size(preview.repeated_bytes));
    let mut lines = Vec::new();
    if let Some(plan) = &preview.plan {
        let groups = [
            (plan.live_read, "live log", "read from byte 0"),
            (plan.rotated_read, "rotated file", "read from byte 0"),
            (plan.started_at_end, "file", "skipped by start_at_end, unless written to before the next scan"),
            (plan.skipped, "file", "SKIPPED"),
            (plan.uncovered, "file", "not read, because no pattern covers them"),
        ];
        for (totals, noun, fate) in groups.into_iter().filter(|(totals, ..)| totals.files > 0) {
            lines.push(format!("{} ({}): {fate}", count(totals.files, noun), size(totals.bytes)));
        }
        lines.push(format!("{repeated} will repeat"));
    } else {
        lines.push(format!("up to {repeated} will repeat; its source has not recorded which files it reads"));
    }
    if preview.lost_bytes > 0 {
        lines.push(format!("{} unread in files that are gone will count as lost", size(preview.lost_bytes)));
    }
    lines
}

fn reset(offsets: &Offsets, file: PathBuf, node: Option<&str>, yes: bool) -> Result<Option<String>> {
    let found = match offsets.find(&file.to_string_lossy(), node) {
        // Local files are recorded under their real paths.
        Err(OffsetError::UnknownFile(_)) if node.is_none_or(|node| node == "local") => {
            let real = file.canonicalize().or_else(|_| std::path::absolute(&file))?;
            offsets.find(&real.to_string_lossy(), Some("local"))
        }
        other => other,
    };
    let found = found.map_err(usage_unless_state_error)?;
    say(format_args!(
        "fishweir: warning: {} on {} is read again from its start, so the {} already read will repeat.",
        found.row.file,
        found.row.node,
        count(found.row.records, "event"),
    ));
    if !(yes || confirm("Reset it?")?) {
        return Ok(None);
    }
    let who = next_reader(offsets.is_covered(&found.row)?);
    let row = offsets.reset(found.stream).map_err(usage_unless_state_error)?;
    Ok(Some(format!("{} is CLEARED; {who}", row.file)))
}

fn forget(offsets: &Offsets, name: &str, yes: bool) -> Result<Option<String>> {
    let node = offsets.node(name).map_err(usage_unless_state_error)?;
    if node.checked {
        return Err(usage(OffsetError::NodeInUse(node.name)));
    }
    say(format_args!(
        "fishweir: warning: this removes the node {name} and the offsets of its {}, of which {} is unread. If it \
         is ever read again, it has a first sync, and events will repeat.",
        count(node.files, "file"),
        size(node.unread_bytes),
    ));
    if !(yes || confirm("Forget the node?")?) {
        return Ok(None);
    }
    let removed = offsets.forget(name).map_err(usage_unless_state_error)?;
    Ok(Some(format!("removed the node {name} and its {}", count(removed, "offset"))))
}

fn next_reader(is_covered: bool) -> &'static str {
    if is_covered {
        "the running pipeline reads it again"
    } else {
        "no running source covers it, so it waits for the next run that does"
    }
}

fn usage_unless_state_error(error: OffsetError) -> anyhow::Error {
    match error {
        OffsetError::State(error) => error.into(),
        other => usage(other),
    }
}

fn confirm(question: &str) -> Result<bool> {
    let mut answer = String::new();
    write!(io::stderr(), "{question} [y/N] ").context("standard error")?;
    if io::stdin().read_line(&mut answer).context("standard input")? == 0 {
        say("");
        return Err(usage(
            "there was no answer, and nothing was changed; give --yes to go ahead without one",
        ));
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
