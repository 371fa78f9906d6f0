//! Runs journalctl on one file, and takes its output without waiting.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};

use rustix::io::ioctl_fionbio;

use crate::ExportReader;

/// The most that is kept of one entry. Only one that holds a core dump comes near it.
pub(crate) const ENTRY_BYTES: usize = 32 << 20;
const COMPLAINT_BYTES: usize = 1000;

pub(crate) struct Journalctl {
    child: Child,
    output: ChildStdout,
    errors: ChildStderr,
    complaint: Vec<u8>,
    has_output_ended: bool,
    pub(crate) export: ExportReader,
}

pub(crate) enum Progress {
    /// There may be more entries, and more to take at once.
    Read,
    /// There may be more entries, and then journalctl needs time.
    Drained,
    /// It has ended, and all its output has been taken. A failure comes with its cause.
    Ended(Result<(), String>),
}

fn command() -> Command {
    let mut command = Command::new("journalctl");
    // In a group of its own, it does not get the Ctrl-C that asks its parent to stop.
    command.env("SYSTEMD_COLORS", "0").env("SYSTEMD_LOG_TARGET", "console").process_group(0);
    command
}

pub(crate) fn check_installed() -> Result<(), String> {
    let outcome = command().arg("--version").output();
    outcome.map(drop).map_err(|error| format!("cannot run journalctl, which comes with systemd: {error}"))
}

impl Journalctl {
    /// Starts at the entry `seqnum` of `file`. `--after-cursor` is not used, since older versions skip the first
    /// entry that they find, whichever that is.
    pub(crate) fn start(file: File, seqnum_id: u128, seqnum: u64) -> io::Result<Self> {
        let mut command = command();
        // By its path, the file could be rotated before journalctl opens it.
        command.args(["--file=-", "--output=export", "--no-pager", "--quiet"]).stdin(file);
        command.args((seqnum > 0).then(|| format!("--cursor=s={seqnum_id:032x};i={seqnum:x}")));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (output, errors) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let export = ExportReader::new(ENTRY_BYTES);
        let started = Self { child, output, errors, complaint: Vec::new(), has_output_ended: false, export };
        ioctl_fionbio(&started.output, true)?;
        ioctl_fionbio(&started.errors, true)?;
        // A large pipe lets journalctl write on between two turns. A small one is only slower.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(&started.output, 1 << 20);
        Ok(started)
    }

    /// Moves output into `export`, which must have no whole entry left.
    pub(crate) fn take_output(&mut self) -> io::Result<Progress> {
        let status = if self.has_output_ended { self.child.try_wait()? } else { None };
        // It would stop if this pipe were full. Its last words give the cause of a failure.
        let _ = (&mut self.errors).take(64 << 10).read_to_end(&mut self.complaint);
        self.complaint.drain(..self.complaint.len().saturating_sub(COMPLAINT_BYTES));
        if let Some(status) = status {
            let complaint = String::from_utf8_lossy(&self.complaint);
            let cause = || complaint.trim().lines().last().map_or(status.to_string(), str::to_owned);
            return Ok(Progress::Ended(status.success().then_some(()).ok_or_else(cause)));
        }
        match self.export.read_from(&mut self.output) {
            Ok(false) => Ok(Progress::Read),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Progress::Drained),
            outcome => {
                self.has_output_ended = outcome?;
                Ok(Progress::Drained)
            }
        }
    }
}

impl Drop for Journalctl {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
