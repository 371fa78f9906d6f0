//! The EPS governor alone, on a clock of our own: no pipeline, no threads and no waiting.

use std::time::Duration;

use fishweir_governor::{Amount, CollectorSettings, Governor, GovernorSettings, Hardware, SettingError};

const TICK: Duration = Duration::from_millis(100);

fn main() -> Result<(), SettingError> {
    let settings =
        GovernorSettings { eps_threshold: "1000".parse()?, events_threshold: 2, ..Default::default() };
    let mut governor = Governor::new(settings, Hardware::default(), Duration::ZERO)?;
    // Each has its events a tick, and those that wait.
    let mut collectors = [("flood", 300), ("quiet", 1)]
        .map(|(name, rate)| (governor.add_collector(name, CollectorSettings::default()), rate, 0));

    for now in (0..9000).map(|tick| TICK * tick) {
        for (id, rate, waiting) in &mut collectors {
            *waiting += if now < Duration::from_secs(240) { *rate } else { 1 };
            let events = governor.allowance(*id, now).events.min(*waiting);
            *waiting -= events;
            governor.record(*id, Amount::new(events, events * 100), *waiting > 0, now);
        }
        while let Some(transition) = governor.poll_transition() {
            println!("minute {:>2}: {transition}", transition.at.as_secs() / 60);
        }
    }
    for collector in governor.status().collectors {
        let rates: Vec<_> = collector.history.iter().map(|window| window.eps).collect();
        println!("{}, events/s in each minute: {rates:?}", collector.name);
    }
    Ok(())
}
