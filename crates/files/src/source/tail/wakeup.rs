//! Waits for a change, on the caller's thread.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Some systems refuse a longer timeout.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// A waker that can be waited for together with descriptors. Its pipe holds a byte while it is woken.
pub(super) struct Wakeup {
    is_woken: AtomicBool,
    reader: PipeReader,
    writer: PipeWriter,
}

impl Wakeup {
    pub(super) fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self { is_woken: AtomicBool::new(false), reader, writer })
    }

    pub(super) fn reset(&self) -> io::Result<()> {
        if self.is_woken.swap(false, Ordering::SeqCst) { (&self.reader).read_exact(&mut [0]) } else { Ok(()) }
    }

    /// Waits until it is woken, one of `descriptors` can be read, or `timeout` has passed. It may return sooner.
    pub(super) fn wait(&self, descriptors: &[BorrowedFd<'_>], timeout: Duration) -> io::Result<()> {
        let all = descriptors.iter().copied().chain([self.reader.as_fd()]);
        let mut polled: Vec<_> = all.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        match poll(&mut polled, Timespec::try_from(timeout.min(LONGEST_WAIT)).ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        if !self.is_woken.swap(true, Ordering::SeqCst) {
            // The pipe has room and its reader is open, so this cannot fail.
            let _ = (&self.writer).write_all(&[0]);
        }
    }
}
