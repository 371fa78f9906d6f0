//! The settings that a seed chooses. Each kind of fault is absent from many seeds, so that none hides another.

use std::time::Duration;

use fishweir_event::source::Mode;

use crate::env::Env;
use crate::limits::Limits;

pub(crate) const STATE: &str = "/state";
pub(crate) const LOGS: &str = "/logs";
/// Every folder that can be listed. Only `LOGS` and what is under it can be covered by a pattern.
pub(crate) const FOLDERS: [&str; 5] = ["/", LOGS, "/logs/old", "/attic", "/days"];
const OUTPUTS: &[&str] = &["/out/first/events", "/out/second/events", "/out/third/events"];

/// Fields that end in `_odds` are for [`Env::one_in`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    pub(crate) mode: Mode,
    pub(crate) outputs: &'static [&'static str],
    pub(crate) keeps_events: bool,
    /// Whether it has rules and routes, so that the destinations differ.
    pub(crate) is_routed: bool,
    pub(crate) has_push: bool,
    pub(crate) is_multiline: bool,
    /// Whether the pattern matches only the live logs, and covers the rest as their families.
    pub(crate) names_live_logs: bool,
    pub(crate) segment_bytes: u64,
    pub(crate) memory_limit_bytes: usize,
    pub(crate) commit_interval: Duration,
    pub(crate) small_turn_odds: u32,

    pub(crate) families: usize,
    pub(crate) actions: usize,
    /// The longest pause between two actions.
    pub(crate) pause_ms: u64,
    pub(crate) max_open: usize,
    pub(crate) has_birth_times: bool,
    pub(crate) reuses_inodes: bool,
    pub(crate) tick_ns: i64,
    pub(crate) is_watched: bool,
    /// Whether the folder has so many other entries that only full scans list it.
    pub(crate) is_crowded: bool,
    /// Whether it can be told which files are open for writing.
    pub(crate) shows_writers: bool,
    pub(crate) missed_hint_odds: u32,
    pub(crate) race_odds: u32,
    pub(crate) read_error_odds: u32,
    pub(crate) clock_step_odds: u32,

    pub(crate) crash_odds: u32,
    pub(crate) disk_error_odds: u32,
    pub(crate) full_disk_odds: u32,
    pub(crate) sink_error_odds: u32,
    pub(crate) limits: Limits,
}

impl Scenario {
    pub(crate) fn new(env: &mut Env) -> Self {
        let outputs = &OUTPUTS[..env.pick(&[0, 1, 1, 2])];
        let scenario = Self {
            mode: env.pick(&[Mode::Follow, Mode::Follow, Mode::ToEnd]),
            outputs,
            keeps_events: outputs.is_empty() || env.one_in(5),
            is_routed: false,
            has_push: env.one_in(4),
            is_multiline: env.one_in(5),
            names_live_logs: env.rng.bool(),
            segment_bytes: env.pick(&[1, 400, 2000]),
            memory_limit_bytes: env.pick(&[1, 8000, 1 << 20]),
            commit_interval: Duration::from_millis(env.pick(&[0, 20, 1000, 1000, 10_000])),
            small_turn_odds: env.pick(&[0, 2, 8]),
            families: env.pick(&[1, 1, 2, 3]),
            actions: env.pick(&[10, 20, 30, 50]),
            pause_ms: env.pick(&[5, 300, 3000]),
            max_open: env.pick(&[2, 3, 100]),
            has_birth_times: env.rng.bool(),
            reuses_inodes: env.rng.bool(),
            tick_ns: env.pick(&[1, 4_000_000, 1_000_000_000]),
            is_watched: !env.one_in(4),
            is_crowded: env.one_in(4),
            shows_writers: !env.one_in(4),
            missed_hint_odds: env.pick(&[0, 0, 3]),
            race_odds: env.pick(&[0, 10, 40]),
            read_error_odds: env.pick(&[0, 0, 0, 50]),
            clock_step_odds: env.pick(&[0, 0, 0, 15]),
            crash_odds: env.pick(&[0, 15, 40, 100]),
            disk_error_odds: env.pick(&[0, 0, 10, 40]),
            full_disk_odds: env.pick(&[0, 0, 12]),
            sink_error_odds: env.pick(&[0, 0, 6]),
            limits: Limits::default(),
        };
        let mut routes = Env::new(env.rng.get_seed().rotate_left(32), false);
        let scenario = if routes.one_in(3) {
            let outputs = &OUTPUTS[..routes.pick(&[0, 1, 2, 2, 3, 3])];
            Self {
                is_routed: true,
                outputs,
                keeps_events: outputs.is_empty() || routes.one_in(3),
                ..scenario
            }
        } else {
            scenario
        };
        // The limits have their own random generator, so they change no run in which they do not act.
        Self {
            limits: Limits::new(&mut Env::new(!env.rng.get_seed(), false), scenario.keeps_events),
            is_crowded: scenario.is_crowded && scenario.names_live_logs && scenario.missed_hint_odds == 0,
            // A fragment's whole record comes again, which the oracle can follow only for single lines.
            shows_writers: scenario.shows_writers || scenario.is_multiline,
            ..scenario
        }
    }
}
