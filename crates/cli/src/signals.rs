//! SIGINT and SIGTERM.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fishweir::Stopper;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

/// `timeout` and `sudo` send one request twice: to the process, and to its group.
const ECHO: Duration = Duration::from_millis(100);

/// Has the first signal stop the pipeline, even one that starts later, and the second end the process.
#[derive(Default)]
pub(crate) struct Interrupts {
    has_come: AtomicBool,
    stopper: OnceLock<Stopper>,
}

impl Interrupts {
    pub(crate) fn install() -> io::Result<Arc<Self>> {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        // With a handler, passing `ulimit -f` is a write error that can be reported, and not a death.
        signal_hook::flag::register(SIGXFSZ, Arc::<AtomicBool>::default())?;
        let interrupts = Arc::<Self>::default();
        let shared = interrupts.clone();
        std::thread::Builder::new().name("weir-signals".into()).spawn(move || {
            let mut first = None;
            for signal in signals.forever() {
                if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                shared.has_come.store(true, Ordering::SeqCst);
                shared.pass_on();
            }
        })?;
        Ok(interrupts)
    }

    pub(crate) fn stop_with(&self, stopper: Stopper) {
        self.stopper.get_or_init(|| stopper);
        self.pass_on();
    }

    pub(crate) fn has_come(&self) -> bool {
        self.has_come.load(Ordering::SeqCst)
    }

    fn pass_on(&self) {
        // Whichever of the signal and the pipeline comes second must see the other.
        std::sync::atomic::fence(Ordering::SeqCst);
        if let Some(stopper) = self.stopper.get().filter(|_| self.has_come()) {
            stopper.stop();
        }
    }
}
