//! A running pipeline's notices, as its embedder takes them.

use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use crossbeam_channel::Receiver;
use fishweir_event::Notice;

/// The notices of a pipeline, oldest first. As an iterator it waits for each, and ends with the pipeline.
///
/// The latest 1,024 that nobody has taken are held. Clones share them, and each notice goes to one.
#[derive(Clone, Debug)]
pub struct Notices(pub(crate) Receiver<Notice>);

impl Notices {
    /// Waits for the next one, for no longer than `timeout`.
    ///
    /// # Errors
    ///
    /// If none came in time, or the pipeline has ended and none is left.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Notice, RecvTimeoutError> {
        self.0.recv_timeout(timeout).map_err(|error| match error.is_timeout() {
            true => RecvTimeoutError::Timeout,
            false => RecvTimeoutError::Disconnected,
        })
    }

    /// Takes those that are there now, without waiting.
    pub fn try_iter(&self) -> impl Iterator<Item = Notice> {
        self.0.try_iter()
    }

    /// For the command line, which waits on several channels. Hidden, to keep crossbeam out of the API.
    #[doc(hidden)]
    pub fn into_channel(self) -> Receiver<Notice> {
        self.0
    }
}

impl Iterator for Notices {
    type Item = Notice;

    fn next(&mut self) -> Option<Notice> {
        self.0.recv().ok()
    }
}
