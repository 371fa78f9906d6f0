//! The token that a console makes when it is given none. It is a private file in the state folder, so
//! whoever can read it could change that state anyway.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use fishweir_net::{Secret, SecretSource};
use fishweir_store::StateReader;

use crate::ConsoleError;

const FILE_NAME: &str = "console-token";
const RANDOM_BYTES: usize = 32;

/// It is read at each use, so that every console of a state agrees, and deleting it revokes the token.
#[derive(Clone, Debug)]
pub(crate) struct TokenFile {
    state_dir: PathBuf,
}

impl TokenFile {
    pub(crate) fn of(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.to_owned() }
    }

    fn path(&self) -> PathBuf {
        self.state_dir.join(FILE_NAME)
    }

    /// The token, unless it is missing, was cut short by a crash, or other users could have read it.
    pub(crate) fn read(&self) -> Option<Secret> {
        fs::symlink_metadata(self.path()).ok().filter(|it| it.is_file() && it.mode() & 0o077 == 0)?;
        SecretSource::File(self.path()).read().ok().filter(|token| token.expose().len() == 2 * RANDOM_BYTES)
    }

    pub(crate) fn read_or_make(&self) -> Result<Secret, ConsoleError> {
        let make = || {
            // A folder is made private at its first start, and only if it holds nothing else.
            StateReader::open(&self.state_dir).map_err(io::Error::other)?;
            self.replace()?;
            self.read().ok_or_else(|| io::Error::other("the file system does not keep it private"))
        };
        self.read().map_or_else(make, Ok).map_err(|cause| self.error(cause))
    }

    pub(crate) fn error(&self, cause: io::Error) -> ConsoleError {
        ConsoleError::Token { path: self.path(), cause }
    }

    fn replace(&self) -> io::Result<()> {
        let mut random = [0; RANDOM_BYTES];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        // If it cannot be removed, creating it fails. Creating a new file never follows a link.
        let _ = fs::remove_file(self.path());
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(self.path())?;
        // What root makes for a service's state must be readable by that service. Nobody else may do this.
        let _ = fchown(&file, Some(fs::metadata(&self.state_dir)?.uid()), None);
        file.write_all(format!("{}\n", hex::encode(random)).as_bytes())?;
        file.sync_all()
    }
}
