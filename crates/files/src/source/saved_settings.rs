//! The settings that choose a node's files and where each starts. They are saved with its offsets, so that
//! another process can tell what clearing those would do.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Archives;
use super::input::{Description, Input};
use super::scanner::Scope;

/// Its serde form is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SavedSettings {
    pub(super) is_remote: bool,
    own_paths: Vec<OsString>,
    inputs: Vec<SavedInput>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct SavedInput {
    /// Absolute, because another process has another working folder.
    patterns: Vec<OsString>,
    include: Vec<String>,
    exclude: Vec<String>,
    ignore_older: Option<Duration>,
    starts_at_end: bool,
    archives: Archives,
}

impl SavedSettings {
    pub(super) fn new(is_remote: bool, Scope { patterns, own_paths, .. }: &Scope, inputs: &[Input]) -> Self {
        let save = |(index, Input { description, .. }): (usize, &Input)| SavedInput {
            patterns: patterns
                .iter()
                .filter(|it| it.input == index)
                .map(|it| it.path.clone().into())
                .collect(),
            include: description.include.clone(),
            exclude: description.exclude.clone(),
            ignore_older: description.ignore_older,
            starts_at_end: description.starts_at_end,
            archives: description.archives,
        };
        let own_paths = own_paths.iter().filter_map(|path| Some(std::path::absolute(path).ok()?.into()));
        Self {
            is_remote,
            own_paths: own_paths.collect(),
            inputs: inputs.iter().enumerate().map(save).collect(),
        }
    }

    pub(super) fn own_paths(&self) -> Vec<PathBuf> {
        self.own_paths.iter().map(PathBuf::from).collect()
    }

    /// Descriptions that find the same files. All their other settings are the defaults.
    pub(super) fn into_descriptions(self) -> impl Iterator<Item = Description> {
        self.inputs.into_iter().map(|input| {
            let SavedInput { patterns, include, exclude, ignore_older, starts_at_end, archives } = input;
            let description = Description {
                include,
                exclude,
                ignore_older,
                starts_at_end,
                archives,
                ..Description::default()
            };
            description.paths.lock().patterns.extend(patterns.into_iter().map(PathBuf::from));
            description
        })
    }
}
