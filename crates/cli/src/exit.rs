//! What the process exits with.

use std::process::ExitCode;
use std::{fmt, io};

use fishweir::ErrorKind;
use fishweir_config::ConfigError;

use crate::output::say;

/// A command's exit status. Any message has already been printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    /// Something could not be read or delivered.
    Incomplete = 1,
    /// Wrong usage or configuration.
    Usage = 2,
}

impl Exit {
    pub(crate) fn done_if(is_done: bool) -> Self {
        if is_done { Self::Done } else { Self::Incomplete }
    }

    pub(crate) fn of(error: &fishweir::Error) -> Self {
        if error.kind() == ErrorKind::Config { Self::Usage } else { Self::Incomplete }
    }
}

/// An error in what the user typed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

pub(crate) fn usage(message: impl fmt::Display) -> anyhow::Error {
    UsageError(message.to_string()).into()
}

/// Whether the reader of standard output has gone, as after `| head`, which is no error.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub(crate) fn report(result: anyhow::Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return Exit::Done;
        }
        say(format_args!("fishweir: {error:#}"));
        if error.is::<UsageError>() || error.is::<ConfigError>() {
            return Exit::Usage;
        }
        error.downcast_ref().map_or(Exit::Incomplete, Exit::of)
    });
    ExitCode::from(exit as u8)
}
