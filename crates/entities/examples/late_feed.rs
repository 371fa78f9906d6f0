//! The feed monitor alone, on a clock of our own: `cargo run --example late_feed`.

use std::error::Error;

use fishweir_entities::{Monitor, Summary, Time, Times};

fn main() -> Result<(), Box<dyn Error>> {
    let start: Time = "2027-03-01T00:00:00Z".parse()?;
    let mut monitor = Monitor::new(Vec::new(), [], start)?;
    for minute in 0..4 * 24 * 60 {
        let now = start.plus_s(minute * 60);
        for (sourcetype, host) in
            [("access", "web1"), ("access", "web2"), ("billing", "web1"), ("billing", "web2")]
        {
            // On the fourth day, the billing service on one host is silent from 02:00 to 08:00.
            if (sourcetype, host) == ("billing", "web2") && (74 * 60..80 * 60).contains(&minute) {
                continue;
            }
            let times = Times::of([now.as_nanos()], now).ok_or("no events")?;
            monitor.observe(&Summary::new("main", sourcetype, host, times), "files", now);
        }
        monitor.handle_timeout(now);
        while let Some(notice) = monitor.poll_notice() {
            println!("{now} {notice}");
        }
    }
    Ok(())
}
