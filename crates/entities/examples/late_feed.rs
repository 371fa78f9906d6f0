//! The feed monitor alone, on a clock of our own: `cargo run --example late_feed`.

use std::error::Error;

use fishweir_entities::{Monitor, Summary, Time, Times};

fn main() -> Result<(), Box<dyn Error>> {
    let start: Time = "2027-03-01T00:00:00Z".parse()?;
    let mut monitor = Monitor::new(Vec::new(), [], start)?;
    for minute in 0..12 * 60 {
        let now = start.plus_s(minute * 60);
        // The billing service is silent from 02:00 to 08:00.
        let is_silent = |sourcetype| sourcetype == "billing" && (120..480).contains(&minute);
        for sourcetype in ["access", "billing"].into_iter().filter(|sourcetype| !is_silent(*sourcetype)) {
            let times = Times::of([now.as_nanos()], now).ok_or("no events")?;
            monitor.observe(&Summary::new("main", sourcetype, "web1", times), "files", now);
        }
        monitor.handle_timeout(now);
        while let Some(notice) = monitor.poll_notice() {
            println!("{now} {notice}");
        }
    }
    Ok(())
}
