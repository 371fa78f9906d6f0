//! Keeps the incomplete record at the end of one read, and joins it to the next.

/// How much of a read is first appended to a short leftover, which is usually enough to complete it.
const JOIN_BYTES: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Leftover(Vec<u8>);

impl Leftover {
    /// Passes the leftover followed by `input` to `decode`, in one or more calls. `decode` returns how many
    /// bytes it used, and the rest is kept for the next read. Most of a long input is never copied.
    pub(super) fn receive<E>(
        &mut self,
        mut input: &[u8],
        mut decode: impl FnMut(&[u8]) -> Result<usize, E>,
    ) -> Result<(), E> {
        while !self.0.is_empty() {
            let held = self.0.len();
            let (joined, rest) = input.split_at(input.len().min(held.max(JOIN_BYTES)));
            grow(&mut self.0, joined);
            let used = decode(&self.0)?;
            if used >= held {
                (self.0, input) = (Vec::new(), &input[used - held..]);
                break;
            }
            self.0.drain(..used);
            if used > 0 {
                self.0.shrink_to_fit();
            }
            input = rest;
            if input.is_empty() {
                return Ok(());
            }
        }
        let used = decode(input)?;
        grow(&mut self.0, &input[used..]);
        Ok(())
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.0.capacity()
    }
}

/// Appends `bytes`, growing by a quarter. Doubling would waste up to half of the memory pool.
pub(crate) fn grow(buffer: &mut Vec<u8>, bytes: &[u8]) {
    if buffer.capacity() - buffer.len() < bytes.len() {
        buffer.reserve_exact(bytes.len().max(buffer.len() / 4));
    }
    buffer.extend_from_slice(bytes);
}
