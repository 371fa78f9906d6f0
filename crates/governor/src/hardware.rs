use serde::{Deserialize, Serialize};

/// A calibration on a busy machine reads low, so a core is never rated below this.
const CORE_FLOOR_EPS: u64 = 20_000_000;
/// The memory for batches that a core needs to be kept busy.
const CORE_MEMORY_BYTES: u64 = 64 << 20;

/// What the default threshold is worked out from. Zero means unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// The cores that the process may use.
    pub cores: u32,
    /// The memory that it may use.
    pub memory_bytes: u64,
    /// The events a second that one core framed in a short trial.
    pub calibration_eps: u64,
}

impl Hardware {
    /// A threshold above what this machine reaches when it catches up: for each core that has 64 MiB to
    /// work with, one and a half times the calibration and at least 20 million, rounded up to a million.
    pub fn eps_threshold(self) -> u64 {
        let usable_cores =
            if self.memory_bytes == 0 { u64::MAX } else { self.memory_bytes / CORE_MEMORY_BYTES };
        let cores = u64::from(self.cores).min(usable_cores).max(1);
        let core_eps = (self.calibration_eps.saturating_mul(3) / 2).max(CORE_FLOOR_EPS);
        cores.saturating_mul(core_eps).div_ceil(1_000_000).saturating_mul(1_000_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_follows_the_hardware_and_survives_a_bad_calibration() {
        let eps = |cores, memory_bytes, calibration_eps| {
            Hardware { cores, memory_bytes, calibration_eps }.eps_threshold()
        };
        assert_eq!(eps(2, 4 << 30, 1_000), 40_000_000);
        assert_eq!(eps(2, 4 << 30, 30_100_000), 91_000_000);
        assert_eq!(eps(64, 256 << 20, 0), 80_000_000);
        assert_eq!(eps(0, 0, 0), 20_000_000);
        assert_eq!(eps(u32::MAX, u64::MAX, u64::MAX), u64::MAX);
    }
}
