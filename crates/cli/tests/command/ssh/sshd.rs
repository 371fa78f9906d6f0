//! A real `sshd` on 127.0.0.1, whose keys, account and home folder are all in a [`Workdir`].
//!
//! nss_wrapper gives it a private user database. Its one account, `logs`, has the uid that runs the tests.
//! So a password login needs no privilege, and no real user's `~/.ssh` or shell start-up files are read.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::{env, fs};

use fishweir_test_support::eventually;
use rustix::process::{getegid, geteuid};

use crate::workdir::{Output, Running, Workdir};

/// Copies the SFTP server's output to the file `sent`, and passes it through the script `filter`. Only the
/// filter holds the session's output, so the client sees a disconnection as soon as the filter exits.
const SUBSYSTEM: &str = "PATH=$PATH:/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh\n\
                         exec sh ./filter 2>/dev/null < <(exec 2>/dev/null; sftp-server | tee -a sent)\n";

const CONFIG: &str = "AuthorizedKeysFile id.pub\nStrictModes no\nUsePAM no\nPermitRootLogin yes\nPidFile none\n\
                      Subsystem sftp bash subsystem\n";

/// A command for an installed program, to run in `dir`. The test fails if the program is missing.
pub(super) fn tool(dir: &Workdir, name: &str, args: &str) -> Command {
    // `sshd` must be run by its absolute path, and an ordinary user's PATH may lack its folder.
    let path = env::var("PATH").unwrap() + ":/usr/sbin";
    let program = env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
    assert!(program.is_some(), "{name} is not installed; .ci/run lists the packages");
    dir.command_for(program.unwrap(), args)
}

pub(super) struct Sshd {
    pub(super) port: u16,
    _process: Running,
}

impl Sshd {
    /// Starts the server, and writes the files `id` and `known_hosts` for its clients.
    pub(super) fn start(dir: &Workdir, password: Option<&str>) -> Self {
        for key in ["id", "host_key"] {
            Output::of(tool(dir, "ssh-keygen", "-q -t ed25519 -f").args([key, "-N", ""])).exits(0, "");
        }
        write_account(dir, password);
        dir.append("sshd_config", CONFIG);
        dir.append("subsystem", SUBSYSTEM);
        dir.append("filter", "cat");
        if geteuid().is_root() {
            // Root's sshd confines its unprivileged child here. The system's service normally creates it.
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let mut started = None;
        eventually(|| {
            started = Self::listen(dir);
            started.is_some()
        });
        let sshd = started.unwrap();
        dir.append("known_hosts", format!("[127.0.0.1]:{} {}", sshd.port, dir.read("host_key.pub")));
        sshd
    }

    /// Returns `None` if another process took the port first.
    fn listen(dir: &Workdir) -> Option<Self> {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let args = format!("-D -e -o ListenAddress=127.0.0.1:{port}");
        let mut command = tool(dir, "sshd", &args);
        // The paths are absolute, because sshd runs itself again from `/` for each connection.
        command.arg("-f").arg(dir.path("sshd_config")).arg("-h").arg(dir.path("host_key"));
        command.env("LD_PRELOAD", "libnss_wrapper.so");
        command.env("NSS_WRAPPER_PASSWD", dir.path("passwd")).env("NSS_WRAPPER_GROUP", dir.path("group"));
        command.stdout(Stdio::null()).stderr(fs::File::create(dir.path("sshd.log")).unwrap());
        let mut process = Running(command.spawn().unwrap());
        eventually(|| {
            dir.read("sshd.log").contains("Server listening") || process.0.try_wait().unwrap().is_some()
        });

        let log = dir.read("sshd.log");
        if log.contains("Address already in use") {
            return None;
        }
        assert!(log.contains("Server listening") && !log.contains("LD_PRELOAD"), "sshd did not start: {log}");
        Some(Self { port, _process: process })
    }
}

fn write_account(dir: &Workdir, password: Option<&str>) {
    let hash = password.map_or("*".to_owned(), |password| {
        dir.append("password", password);
        Output::of(&mut tool(dir, "openssl", "passwd -6 -in password")).exits(0, "").stdout
    });
    let (uid, gid, home) = (geteuid().as_raw(), getegid().as_raw(), dir.path(""));
    dir.append("passwd", format!("logs:{}:{uid}:{gid}::{}:/bin/sh\n", hash.trim(), home.display()));
    // Root's sshd runs its unprivileged child as this user.
    dir.append("passwd", "sshd:*:65534:65534::/run/sshd:/bin/false\n");
    dir.append("group", format!("logs:x:{gid}:\n"));
}
