//! An SSH server for the pull benchmark.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The name under which [`configure`] makes the server known.
pub(crate) const HOST: &str = "benchmark";

/// Writes keys and a client configuration into `folder`, and returns the configuration's path. Each
/// connection starts an `sshd` of its own at the end of a pipe, so there is no daemon to look after.
pub(crate) fn configure(folder: &Path) -> Result<PathBuf> {
    let key = folder.join("key");
    let made = Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key).status()?;
    ensure!(made.success(), "ssh-keygen failed");
    let public = fs::read_to_string(key.with_extension("pub")).context("the public key")?;
    let (config, key, folder) = (folder.join("ssh"), key.display(), folder.display());
    fs::write(format!("{folder}/known_hosts"), format!("{HOST} {public}"))?;
    let server = format!(
        "HostKey \"{key}\"\nAuthorizedKeysFile \"{key}.pub\"\nStrictModes no\nSubsystem sftp internal-sftp\n"
    );
    fs::write(format!("{folder}/sshd"), server)?;
    let client = format!(
        "IdentityFile \"{key}\"\nUserKnownHostsFile \"{folder}/known_hosts\"\n\
         ProxyCommand /usr/sbin/sshd -i -f '{folder}/sshd'\n"
    );
    fs::write(&config, client)?;
    Ok(config)
}
