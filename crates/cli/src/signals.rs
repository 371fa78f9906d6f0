//! SIGINT, SIGTERM and SIGHUP.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

/// `timeout` and `sudo` send one request twice: to the process, and to its group.
const ECHO: Duration = Duration::from_millis(100);

type Stop = Box<dyn Fn() + Send>;

/// Has the first signal stop the pipeline, even one that starts later, and the second end the process.
#[derive(Default)]
pub(crate) struct Interrupts {
    has_come: AtomicBool,
    stop: Mutex<Option<Stop>>,
}

impl Interrupts {
    pub(crate) fn install() -> io::Result<Arc<Self>> {
        Ok(Self::handle(&[SIGINT, SIGTERM])?.0)
    }

    /// Also gives a message for each SIGHUP. Those that come before it is taken count as one.
    pub(crate) fn install_with_reloads() -> io::Result<(Arc<Self>, Receiver<()>)> {
        Self::handle(&[SIGINT, SIGTERM, SIGHUP])
    }

    fn handle(signals: &[i32]) -> io::Result<(Arc<Self>, Receiver<()>)> {
        let mut signals = Signals::new(signals)?;
        // With a handler, passing `ulimit -f` is a write error that can be reported, and not a death.
        signal_hook::flag::register(SIGXFSZ, Arc::<AtomicBool>::default())?;
        let (interrupts, (reload, reloads)) = (Arc::<Self>::default(), crossbeam_channel::bounded(1));
        let (shared, had_terminal) = (interrupts.clone(), io::stderr().is_terminal());
        std::thread::Builder::new().name("weir-signals".into()).spawn(move || {
            let mut first = None;
            for signal in signals.forever() {
                // A terminal that has been closed sends SIGHUP too, and no longer answers as one.
                if signal == SIGHUP && had_terminal == io::stderr().is_terminal() {
                    let _ = reload.try_send(());
                    continue;
                }
                if first.get_or_insert_with(Instant::now).elapsed() > ECHO && signal != SIGHUP {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                shared.has_come.store(true, Ordering::SeqCst);
                shared.stop.lock().iter().for_each(|stop| stop());
            }
        })?;
        Ok((interrupts, reloads))
    }

    /// Has a signal call `stop`, in place of what it would have called. If one has come, it is called now.
    pub(crate) fn stop_with(&self, stop: impl Fn() + Send + 'static) {
        let mut current = self.stop.lock();
        let stop = current.insert(Box::new(stop));
        if self.has_come() {
            stop();
        }
    }

    pub(crate) fn has_come(&self) -> bool {
        self.has_come.load(Ordering::SeqCst)
    }
}
