//! What the benchmark programs in `src/bin` share.

pub mod comparison;
pub mod lines;
pub mod stopwatch;

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Makes a temporary folder in `dir`, or else beside this program.
///
/// The system's temporary folder is not used because it is often in memory, where a sync costs nothing.
pub fn scratch_folder(dir: Option<&Path>) -> Result<TempDir> {
    let program = env::current_exe()?;
    let dir = dir.or(program.parent()).context("name a folder with --dir")?;
    let dir = fs::create_dir_all(dir)
        .and_then(|()| dir.canonicalize())
        .with_context(|| dir.display().to_string())?;
    Ok(tempfile::Builder::new().prefix("bench").tempdir_in(dir)?)
}
