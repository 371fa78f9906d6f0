//! Decompresses a large archive's next block on another thread, while this one turns the last into events.

use std::io;
use std::thread::JoinHandle;

use fishweir_event::threads;

use crate::decompress::Decompressor;
use crate::volume::Handle;

/// Large enough that starting a thread for each block costs little.
const BLOCK_BYTES: usize = 2 << 20;
/// An archive that is only looked at, or is small, needs no thread.
const START_AFTER_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    filled: usize,
    used: usize,
}

pub(super) struct ReadAhead {
    /// `None` while a job has it.
    decompressor: Option<Decompressor>,
    job: Option<JoinHandle<(Decompressor, Block)>>,
    current: Block,
    next: Block,
    /// What has been decompressed on this thread since the last job.
    made_here: usize,
    consumed: u64,
    may_start_jobs: bool,
}

impl ReadAhead {
    pub(super) fn new(decompressor: Decompressor, may_start_jobs: bool) -> Self {
        let (current, next) = Default::default();
        Self {
            decompressor: Some(decompressor),
            job: None,
            current,
            next,
            made_here: 0,
            consumed: 0,
            may_start_jobs,
        }
    }

    /// About how many compressed bytes have been used.
    pub(super) fn consumed(&self) -> u64 {
        self.decompressor.as_ref().map_or(self.consumed, Decompressor::consumed)
    }

    /// Waits for the job, if there is one.
    pub(super) fn decompressor(&mut self) -> io::Result<&mut Decompressor> {
        if let Some(Ok((decompressor, block))) = self.job.take().map(JoinHandle::join) {
            (self.decompressor, self.next) = (Some(decompressor), block);
        }
        self.decompressor.as_mut().ok_or_else(|| io::Error::other("the thread that decompresses it failed"))
    }

    /// As [`Decompressor::read`].
    pub(super) fn read(&mut self, handle: &mut dyn Handle, out: &mut [u8]) -> io::Result<usize> {
        if self.current.used == self.current.filled {
            self.decompressor()?;
            std::mem::swap(&mut self.current, &mut self.next);
            if self.current.filled - self.current.used == BLOCK_BYTES {
                self.start_job(handle)?;
            }
        }
        let Block { bytes, filled, used } = &mut self.current;
        if used < filled {
            let copied = io::Read::read(&mut &bytes[*used..*filled], out)?;
            *used += copied;
            return Ok(copied);
        }
        // A job stops silently at the end or at an error, and this read then meets the same.
        let made = self.decompressor()?.read(|offset, input| handle.read_at(offset, input), out)?;
        self.made_here += made;
        if self.may_start_jobs && self.made_here >= START_AFTER_BYTES {
            self.made_here = 0;
            self.start_job(handle)?;
        }
        Ok(made)
    }

    fn start_job(&mut self, handle: &dyn Handle) -> io::Result<()> {
        let Some(mut handle) = handle.try_clone() else { return Ok(()) };
        let Some(mut decompressor) = self.decompressor.take() else { return Ok(()) };
        self.consumed = decompressor.consumed();
        let mut bytes = std::mem::take(&mut self.next).bytes;
        let job = move || {
            bytes.resize(BLOCK_BYTES, 0);
            let mut filled = 0;
            while filled < BLOCK_BYTES
                && let Ok(made @ 1..) =
                    decompressor.read(|at, input| handle.read_at(at, input), &mut bytes[filled..])
            {
                filled += made;
            }
            (decompressor, Block { bytes, filled, used: 0 })
        };
        self.job = Some(threads::spawn("weir-inflate", job)?);
        Ok(())
    }
}
