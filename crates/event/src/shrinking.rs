//! Emptying a long list into tables without holding both in full.

const FREED_AT_ONCE: usize = 4096;

/// The items of `list`, last first. It gives its memory back as they are taken.
#[doc(hidden)]
pub fn pop_shrinking<T>(mut list: Vec<T>) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        if list.len().is_multiple_of(FREED_AT_ONCE) {
            list.shrink_to_fit();
        }
        list.pop()
    })
}
