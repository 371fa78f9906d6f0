//! SIGINT, SIGTERM and SIGHUP.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

/// `timeout` and `sudo` signal both the process and its group, so two signals this close count as one.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

type Stop = Box<dyn Fn() + Send>;

/// The first signal stops the pipeline, even one that starts later. The second ends the process.
#[derive(Default)]
pub(crate) struct StopSignals {
    has_arrived: AtomicBool,
    stop: Mutex<Option<Stop>>,
}

impl StopSignals {
    pub(crate) fn install() -> Result<Arc<Self>> {
        Ok(Self::handle(&[SIGINT, SIGTERM]).context("cannot handle signals")?.0)
    }

    /// Also returns a channel that receives each SIGHUP. Several that arrive before it is read count as one.
    pub(crate) fn install_with_reloads() -> Result<(Arc<Self>, Receiver<()>)> {
        Self::handle(&[SIGINT, SIGTERM, SIGHUP]).context("cannot handle signals")
    }

    fn handle(signals: &[i32]) -> io::Result<(Arc<Self>, Receiver<()>)> {
        let mut signals = Signals::new(signals)?;
        // With a handler, exceeding `ulimit -f` is a write error that can be reported, and does not kill the process.
        signal_hook::flag::register(SIGXFSZ, Arc::<AtomicBool>::default())?;
        let (this, (reload, reloads)) = (Arc::<Self>::default(), crossbeam_channel::bounded(1));
        let (shared, had_terminal) = (this.clone(), io::stderr().is_terminal());
        fishweir::event::threads::spawn("weir-signals", move || {
            let mut first = None;
            for signal in signals.forever() {
                // Closing the terminal also sends SIGHUP. Standard error is then no terminal, and the signal means stop.
                if signal == SIGHUP && had_terminal == io::stderr().is_terminal() {
                    let _ = reload.try_send(());
                    continue;
                }
                if first.get_or_insert_with(Instant::now).elapsed() > DUPLICATE_WINDOW && signal != SIGHUP {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                shared.has_arrived.store(true, Ordering::SeqCst);
                shared.stop.lock().iter().for_each(|stop| stop());
            }
        })?;
        Ok((this, reloads))
    }

    /// Sets the function that a signal calls. If a signal has already arrived, it is called now.
    pub(crate) fn stop_with(&self, stop: impl Fn() + Send + 'static) {
        let mut current = self.stop.lock();
        let stop = current.insert(Box::new(stop));
        if self.has_arrived() {
            stop();
        }
    }

    pub(crate) fn has_arrived(&self) -> bool {
        self.has_arrived.load(Ordering::SeqCst)
    }
}
