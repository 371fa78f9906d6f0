//! Runs the command as a user to whom file permissions apply, even if the tests run as root.

use std::fs::File;
use std::os::unix::process::CommandExt;

use crate::workdir::{Output, PROGRAM, Workdir};

const NOBODY: u32 = 65_534;

impl Workdir {
    pub(crate) fn run_unprivileged(&self, args: &str) -> Output {
        if !rustix::process::geteuid().is_root() {
            return self.run(args);
        }
        // The binary is run through a descriptor, because the build folder may be in root's home.
        let mut command = self.command_for("/proc/self/fd/0", args);
        Output::of(command.stdin(File::open(PROGRAM).unwrap()).uid(NOBODY).gid(NOBODY))
    }
}
