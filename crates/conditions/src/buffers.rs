//! Buffers for text that an expression makes. Each thread reuses its own, so an event costs no allocation.

use std::borrow::Cow;
use std::cell::RefCell;

const MAX_KEPT: usize = 8;
const MAX_KEPT_BYTES: usize = 64 << 10;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// An empty buffer.
pub(crate) fn take() -> Vec<u8> {
    SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default()
}

#[inline]
pub(crate) fn give_back(text: Cow<'_, [u8]>) {
    if let Cow::Owned(buffer) = text {
        keep(buffer);
    }
}

fn keep(mut buffer: Vec<u8>) {
    buffer.clear();
    // This fails only while the thread ends.
    let _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if spare.len() < MAX_KEPT && buffer.capacity() <= MAX_KEPT_BYTES {
            spare.push(buffer);
        }
    });
}
