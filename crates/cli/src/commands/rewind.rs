//! `offsets clear` and `offsets reset`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use fishweir::store::{OffsetError, Offsets};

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
}

impl Rewind {
    /// Options of the list are refused, because a user might expect them to narrow what is cleared.
    pub(super) fn run(self, offsets: &Offsets, has_list_options: bool) -> Result<Exit> {
        if has_list_options {
            return Err(usage(
                "the options that filter, sort and format the list do not apply to clear and reset",
            ));
        }
        let done = match self {
            Self::Clear { node, yes } => clear(offsets, &node, yes),
            Self::Reset { file, node, yes } => reset(offsets, file, node.as_deref(), yes),
        };
        let Some(done) = done? else {
            say("fishweir: nothing was changed");
            return Ok(Exit::Incomplete);
        };
        let who = if offsets.is_running() { "the running pipeline" } else { "the next run" };
        say(format_args!("fishweir: {done}; {who} reads it again"));
        Ok(Exit::Done)
    }
}

fn clear(offsets: &Offsets, name: &str, yes: bool) -> Result<Option<String>> {
    let node = offsets.node(name).map_err(usage_unless_state_error)?;
    say(format_args!(
        "fishweir: warning: this removes the offsets of {} of the node {name}, and returns it to its first sync. \
         Its live logs are read again from byte 0, so their events will repeat. Its rotated files \
         become SKIPPED, unless its source is set to read them.",
        count(node.files, "file"),
    ));
    if node.unread_bytes > 0 {
        let unread = size(node.unread_bytes);
        say(format_args!(
            "fishweir: warning: {unread} is still unread. The files that hold it are read whole, rotated or not; \
             what is in files that are gone counts as lost."
        ));
    }
    if !(yes || confirm("Clear the whole node?")?) {
        return Ok(None);
    }
    let removed = offsets.clear(name).map_err(usage_unless_state_error)?;
    Ok(Some(format!("removed {} of the node {name}", count(removed, "offset"))))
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
    Ok(Some(format!("{} is CLEARED", offsets.reset(found.stream).map_err(usage_unless_state_error)?.file)))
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
