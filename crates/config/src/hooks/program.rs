//! A hook that runs a program for each alert.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fishweir_engine::{Alert, AlertHook};
use fishweir_event::{Fault, FaultKind};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::values;

const POLL: Duration = Duration::from_millis(2);

pub(super) struct Program {
    id: String,
    name: String,
    command: Command,
    timeout: Duration,
}

impl Program {
    pub(super) fn new(
        id: String,
        program: &str,
        arguments: &[String],
        folder: &Path,
        timeout: Duration,
    ) -> Self {
        let path =
            if program.contains('/') { values::resolve(folder, program.as_ref()) } else { program.into() };
        let mut command = Command::new(path);
        // Standard output may be carrying events. Its own process group lets a timeout kill its children too.
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        if folder.is_dir() {
            command.current_dir(folder);
        }
        Self { id, name: format!("feed hook {program}"), command, timeout }
    }
}

impl AlertHook for Program {
    fn send(&mut self, alert: &Alert, time_left: Duration) -> Result<(), Fault> {
        let (payload, timeout, started) =
            (super::payload(alert)?, self.timeout.min(time_left), Instant::now());
        let failed = |cause: String| Fault::new(FaultKind::Temporary, cause);
        let mut child =
            self.command.spawn().map_err(|error| failed(format!("it cannot be started: {error}")))?;
        // An alert fits in a pipe, and a program is free not to read it.
        let _ = child.stdin.take().map(|mut input| input.write_all(&payload));
        while started.elapsed() < timeout {
            match child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(failed(format!("it ended with {status}"))),
                None => std::thread::sleep(POLL),
            }
        }
        // Killing the child too covers a program that has left its process group.
        let _ = (kill_process_group(Pid::from_child(&child), Signal::KILL), child.kill());
        child.wait()?;
        Err(failed(format!("it was still running after {timeout:.1?}, and was killed")))
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> String {
        self.id.clone()
    }
}
