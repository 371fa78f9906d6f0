//! Any line and any format are accepted or refused, and no stream's lines affect another's times.

#![no_main]

use fishweir_event::{TimeFinder, TimeState, Timestamp};
use libfuzzer_sys::fuzz_target;

const ZONES: [&str; 4] = ["UTC", "Europe/Paris", "Australia/Lord_Howe", "Pacific/Apia"];
const MODIFIED: [i64; 4] = [1_798_848_000_000_000_000, 0, i64::MIN, i64::MAX];
const YEAR_2262_NS: i64 = 9_214_646_400_000_000_000;

fuzz_target!(|data: &[u8]| {
    let [settings, text @ ..] = data else { return };
    let settings = usize::from(*settings);
    let mut lines = text.split(|byte| *byte == b'\n');
    let format = (settings / 16 % 2 == 1).then(|| String::from_utf8_lossy(lines.next().unwrap_or_default()));
    let make = || TimeFinder::new(format.as_deref(), Some(ZONES[settings % 4]));
    let Ok(mut finder) = make() else { return };
    let (mut state, modified) = (TimeState::default(), Timestamp::from_nanos(MODIFIED[settings / 4 % 4]));
    for line in lines {
        let mut before = state;
        let time = finder.find(&mut state, line, modified);
        assert_eq!((make().unwrap().find(&mut before, line, modified), before), (time, state));

        // What fishweir prints, it reads back, in the years that it takes a written date to be real.
        if let Some(time) = time.filter(|time| (1..YEAR_2262_NS).contains(&time.as_nanos())) {
            let printed = time.to_string();
            assert_eq!(finder.read_received(&mut TimeState::default(), printed.as_bytes(), time), Some(time));
        }
    }
});
