//! How one log is written and rotated.

use crate::dice::Dice;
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
    /// As svlogd's, which are in no family.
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
pub(crate) struct Habits {
    pub(crate) method: Method,
    pub(crate) naming: Naming,
    /// Where rotations go.
    pub(crate) folder: &'static str,
    /// Whether the pipeline has seen one rotation before any fault.
    pub(crate) is_known: bool,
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
    pub(crate) accident_odds: u32,
}

impl Habits {
    pub(crate) fn new(letter: char, scenario: &Scenario, dice: &mut Dice) -> Self {
        let usual = Self {
            method: dice.pick(&[Method::Rename, Method::CopyTruncate]),
            naming: dice.pick(&[Naming::Numbered, Naming::Numbered, Naming::Dated]),
            folder: LOGS,
            is_known: false,
            mirror: None,
            kept: dice.pick(&[1, 2, 9, 9]),
            archive: dice.pick(&[None, None, Some("gz"), Some("zst")]),
            delays_compression: dice.rng.bool(),
            header_bytes: dice.pick(&[0, 0, 0, 20, 300]),
            prefix: dice.pick(&["", "2027-01-02T00:00:00Z "]),
            filler_bytes: dice.pick(&[0, 30, 200]),
            is_uniform: false,
            block_bytes: dice.pick(&[0, 0, 0, 64]),
            half_line_odds: dice.pick(&[0, 3]),
            burst_odds: if dice.one_in(40) { 6 } else { 0 },
            accident_odds: dice.pick(&[0, 0, 4]),
        };
        let has_exact_times =
            scenario.has_birth_times && scenario.tick_ns < 1_000_000_000 && scenario.clock_step_odds == 0;
        // Beyond a family only their bytes tie files together, and a header ties too many.
        let distant = Self { is_known: !dice.one_in(3), header_bytes: 0, ..usual };
        match dice.rng.u32(..20) {
            0..2 => Self { folder: dice.pick(&["/logs/old", "/attic"]), ..distant },
            2 => Self { method: Method::Rename, naming: Naming::Stamped, ..distant },
            3 => Self {
                method: Method::Link,
                naming: Naming::Dated,
                folder: "/days",
                is_known: true,
                accident_odds: 0,
                ..distant
            },
            4..7 => Self {
                mirror: Some(dice.pick(&[Copying::ByScratchFile, Copying::Over, Copying::InPlace])),
                method: Method::Rename,
                archive: None,
                header_bytes: 0,
                accident_odds: 0,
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
                accident_odds: 0,
                ..usual
            },
            _ => usual,
        }
    }

    /// Whether rotations go where only a shape leads.
    pub(crate) fn needs_shape(&self, scenario: &Scenario) -> bool {
        let is_beside = self.folder == LOGS && self.naming != Naming::Stamped;
        !(is_beside || (!scenario.names_live_logs && self.folder.starts_with(LOGS)))
    }
}
