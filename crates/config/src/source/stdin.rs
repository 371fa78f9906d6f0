//! Standard input, which `paths` names as `-`.

use std::path::{Path, PathBuf};

use fishweir_engine::Builder;
use fishweir_files::Stdin;

use super::{Payload, SourceKind, SourceSettings};
use crate::address::STANDARD_STREAM;
use crate::document::Keys;
use crate::error::Result;
use crate::reload::Handover;

#[derive(Clone)]
pub(crate) struct StdinSource;

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == STANDARD_STREAM
}

pub(super) fn is_only_stdin(paths: &[PathBuf]) -> bool {
    !paths.is_empty() && paths.iter().all(|path| is_stdin(path))
}

impl SourceKind for StdinSource {
    fn read(keys: &mut Keys<'_>) -> Self {
        // The paths have chosen this kind, and say nothing more.
        keys.section("paths", |_| Ok(()));
        Self
    }

    fn payload(&self) -> Payload {
        Payload::Text
    }

    fn check(&self, _: &SourceSettings) -> Result<()> {
        Ok(())
    }

    fn build(&self, builder: Builder, settings: &SourceSettings, reload: &mut Handover) -> Result<Builder> {
        let stdin = settings.configure_stdin(Stdin::new());
        let stdin = settings.name.iter().fold(stdin, Stdin::named);
        Ok(builder.source(reload.stdin(stdin, (&settings.name, settings.decoding(), settings.labels()))))
    }

    fn reads_stdin(&self) -> bool {
        true
    }
}
