//! Finding out, without writing, whether a path could be written.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{Access, access};

/// Succeeds if this user can write `path`, or could make it and the folders that lead to it.
pub(crate) fn check(path: &Path) -> Result<()> {
    let path = std::path::absolute(path)?;
    let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(&path);
    let allowed = match (nearest.is_dir(), nearest == path) {
        (true, _) => access(nearest, Access::WRITE_OK | Access::EXEC_OK).map_err(io::Error::from),
        (false, true) => access(nearest, Access::WRITE_OK).map_err(io::Error::from),
        (false, false) => Err(io::ErrorKind::NotADirectory.into()),
    };
    if nearest == path {
        return allowed.context("it cannot be written");
    }
    allowed.with_context(|| format!("it cannot be made in {}", nearest.display()))
}
