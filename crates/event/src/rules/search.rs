use std::ops::Range;

use memchr::memmem;

use super::unescape::Unescaper;

/// Finds a parsed value in the text that it came from, where it may be escaped.
///
/// ```
/// let mut found = Vec::new();
/// fishweir_event::ValueSearch::default().find(r#"{"dish":"caf\u00e9"}"#, "café", |it| found.push(it.range));
/// assert_eq!(found, [9..18]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ValueSearch(Unescaper);

/// One place where a value is written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Occurrence<'a> {
    /// Where it is in the text.
    pub range: Range<usize>,
    /// The text before it, with as many levels of escapes resolved as the value needed.
    pub before: &'a [u8],
    /// The text after it, likewise.
    pub after: &'a [u8],
}

impl ValueSearch {
    /// Calls `found` with each occurrence of `value`, once for each level of escapes at which it is seen.
    pub fn find(&mut self, text: &str, value: &str, mut found: impl FnMut(Occurrence<'_>)) {
        if value.is_empty() || text.len() < value.len() {
            return;
        }
        let variants = if self.0.may_change(text) { self.0.variants(text) } else { &[] };
        let finder = memmem::Finder::new(value);
        for variant in [None].into_iter().chain(variants.iter().map(Some)) {
            let text = variant.map_or(text, |variant| &variant.text).as_bytes();
            for start in finder.find_iter(text) {
                let end = start + value.len();
                let range = variant.map_or(start..end, |variant| variant.original(start..end));
                found(Occurrence { range, before: &text[..start], after: &text[end..] });
            }
        }
    }
}
