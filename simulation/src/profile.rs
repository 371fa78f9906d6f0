//! How one log is written and rotated.

use crate::env::Env;
use crate::scenario::{LOGS, Scenario};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Rename,
    CopyTruncate,
    /// The program writes to a new file, and the log's name is a link that moves on to that.
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    Numbered,
    Dated,
    /// Named by a time, as svlogd's are. Such names are in no family.
    Stamped,
}

/// How a log that is written elsewhere gets into the folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Copying {
    /// As rsync does: into a hidden file, which is then renamed.
    ByScratchFile,
    /// As scp does: the file is truncated, and written again.
    Over,
    /// As `rsync --inplace` does: the file is overwritten, and then cut to its length.
    InPlace,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Profile {
    pub(crate) method: Method,
    pub(crate) naming: Naming,
    /// Where rotations go.
    pub(crate) folder: &'static str,
    /// Whether the pipeline has seen one rotation before any fault.
    pub(crate) rotates_first: bool,
    pub(crate) mirror: Option<Copying>,
    /// How many rotations are kept.
    pub(crate) kept: usize,
    /// The extension of archives.
    pub(crate) archive: Option<&'static str>,
    /// Whether a rotation is compressed only at the next one.
    pub(crate) delays_compression: bool,
    pub(crate) header_bytes: usize,
    /// What every line starts with.
    pub(crate) prefix: &'static str,
    /// The most filler in a line. With none, generations often have the same length.
    pub(crate) filler_bytes: usize,
    /// Whether every line of every generation is the same.
    pub(crate) is_uniform: bool,
    /// If not 0, the program writes only whole blocks of this size until it closes its file.
    pub(crate) block_bytes: usize,
    pub(crate) half_line_odds: u32,
    pub(crate) burst_odds: u32,
    pub(crate) deletion_odds: u32,
}

impl Profile {
    pub(crate) fn new(letter: char, scenario: &Scenario, env: &mut Env) -> Self {
        let usual = Self {
            method: env.pick(&[Method::Rename, Method::CopyTruncate]),
            naming: env.pick(&[Naming::Numbered, Naming::Numbered, Naming::Dated]),
            folder: LOGS,
            rotates_first: false,
            mirror: None,
            kept: env.pick(&[1, 2, 9, 9]),
            archive: env.pick(&[None, None, Some("gz"), Some("zst")]),
            delays_compression: env.rng.bool(),
            header_bytes: env.pick(&[0, 0, 0, 20, 300]),
            prefix: env.pick(&["", "2027-01-02T00:00:00Z "]),
            filler_bytes: env.pick(&[0, 30, 200]),
            is_uniform: false,
            block_bytes: env.pick(&[0, 0, 0, 64]),
            half_line_odds: env.pick(&[0, 3]),
            burst_odds: if env.one_in(40) { 6 } else { 0 },
            deletion_odds: env.pick(&[0, 0, 4]),
        };
        let has_exact_times =
            scenario.has_birth_times && scenario.tick_ns < 1_000_000_000 && scenario.clock_step_odds == 0;
        // Outside a family, files are matched only by their bytes, and a shared header would match too many.
        let outside_family = Self { rotates_first: !env.one_in(3), header_bytes: 0, ..usual };
        match env.rng.u32(..20) {
            0..2 => Self { folder: env.pick(&["/logs/old", "/attic"]), ..outside_family },
            2 => Self { method: Method::Rename, naming: Naming::Stamped, ..outside_family },
            3 => Self {
                method: Method::Link,
                naming: Naming::Dated,
                folder: "/days",
                rotates_first: true,
                deletion_odds: 0,
                ..outside_family
            },
            4..7 => Self {
                mirror: Some(env.pick(&[Copying::ByScratchFile, Copying::Over, Copying::InPlace])),
                method: Method::Rename,
                archive: None,
                header_bytes: 0,
                deletion_odds: 0,
                block_bytes: 0,
                half_line_odds: if scenario.is_multiline { 0 } else { usual.half_line_odds },
                ..usual
            },
            // Two such logs would be copies of each other.
            7 | 8 if has_exact_times && letter == 'a' && !scenario.limits.slows_reading() => Self {
                is_uniform: true,
                method: Method::Rename,
                archive: None,
                kept: 99,
                header_bytes: 0,
                block_bytes: 0,
                half_line_odds: 0,
                burst_odds: 3,
                deletion_odds: 0,
                ..usual
            },
            _ => usual,
        }
    }

    /// Whether a rotation can be made and last written after its log's file was made. That is so of an archive
    /// of a log that was written to after its rename, and can seem so of any file once the clock has stepped.
    pub(crate) fn looks_copied(&self, scenario: &Scenario) -> bool {
        let is_copied =
            self.method == Method::CopyTruncate || self.mirror.is_some() || self.archive.is_some();
        scenario.has_birth_times && (is_copied || scenario.clock_step_odds > 0)
    }

    /// Whether rotations go where only a rotation template covers them.
    pub(crate) fn needs_template(&self, scenario: &Scenario) -> bool {
        let is_beside = self.folder == LOGS && self.naming != Naming::Stamped;
        !(is_beside || (!scenario.names_live_logs && self.folder.starts_with(LOGS)))
    }
}
