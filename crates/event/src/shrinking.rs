const FREED_AT_ONCE: usize = 4096;

/// The items of `list`, last first. The list's memory is freed as they are taken, so that moving a long list
/// into another collection never holds both in full.
pub fn pop_shrinking<T>(mut list: Vec<T>) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        if list.len().is_multiple_of(FREED_AT_ONCE) {
            list.shrink_to_fit();
        }
        list.pop()
    })
}
