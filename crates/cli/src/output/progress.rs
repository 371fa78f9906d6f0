use std::time::{Duration, Instant};

use fishweir::Pipeline;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::text::count;

/// A run shorter than this shows no bar, and a longer one is updated this often.
const UPDATE_INTERVAL: Duration = Duration::from_millis(90);
const KNOWN_END: &str = "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}, {msg}";
const OPEN_END: &str = "{spinner} {decimal_bytes}, {decimal_bytes_per_sec}, {msg}";

/// A bar on standard error, which goes away when this is dropped.
pub(crate) struct Progress {
    bar: Option<ProgressBar>,
    updated: Instant,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self { bar: None, updated: Instant::now() }
    }

    pub(crate) fn update(&mut self, pipeline: &Pipeline) {
        if self.updated.elapsed() < UPDATE_INTERVAL {
            return;
        }
        self.updated = Instant::now();
        let status = pipeline.status();
        let bar =
            self.bar.get_or_insert_with(|| ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
        let backlog = status.backlog_bytes.filter(|&bytes| bytes > 0);
        if let Ok(style) = ProgressStyle::with_template(if backlog.is_some() { KNOWN_END } else { OPEN_END })
        {
            bar.set_style(style);
        }
        bar.update(|state| {
            state.set_len(status.read_bytes.saturating_add(backlog.unwrap_or(0)));
            state.set_pos(status.read_bytes);
        });
        bar.set_message(count(status.committed.events, "event"));
    }

    /// Takes the bar away while `print` runs.
    pub(crate) fn suspend(&self, print: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}
