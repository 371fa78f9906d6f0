//! The unfinished record that one read leaves for the next.

/// How much of a read is joined to a short leftover, in the hope of finishing it.
const JOIN_BYTES: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Carry(Vec<u8>);

impl Carry {
    /// Shows `decode` the leftover followed by `input`, in one piece or more, and keeps whatever it does
    /// not say that it used. Most of a long input is never copied.
    pub(super) fn feed<E>(
        &mut self,
        mut input: &[u8],
        mut decode: impl FnMut(&[u8]) -> Result<usize, E>,
    ) -> Result<(), E> {
        while !self.0.is_empty() {
            let held = self.0.len();
            let (joined, rest) = input.split_at(input.len().min(held.max(JOIN_BYTES)));
            self.hold(joined);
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
        self.hold(&input[used..]);
        Ok(())
    }

    fn hold(&mut self, bytes: &[u8]) {
        grow(&mut self.0, bytes);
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

/// Appends with a quarter to spare, where doubling would waste up to half of a memory budget.
pub(crate) fn grow(buffer: &mut Vec<u8>, bytes: &[u8]) {
    if buffer.capacity() - buffer.len() < bytes.len() {
        buffer.reserve_exact(bytes.len().max(buffer.len() / 4));
    }
    buffer.extend_from_slice(bytes);
}
