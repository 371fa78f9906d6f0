//! Where a line that is over the size limit is cut.

use super::charset::Charset;
use crate::Batch;
use crate::rules::Secrets;

/// The longest redaction match that a cut is sure to avoid.
const MARGIN_BYTES: usize = 2048;
const ATTEMPTS: usize = 64;

/// Chooses cuts between characters, and never inside a secret, since neither half would then be redacted.
#[derive(Debug)]
pub(super) struct Splitter {
    pub(super) secrets: Secrets,
}

impl Splitter {
    /// The length of the first part of `line`, which is longer than `limit`. The result does not depend on
    /// the bytes after index `limit`, and so not on how much of the line has been read.
    #[cold]
    pub(super) fn cut(&self, charset: Charset, line: &[u8], limit: usize) -> usize {
        let margin = MARGIN_BYTES.min(limit / 3);
        let places = (limit - 2 * margin..=limit - margin).rev().step_by(margin.div_ceil(ATTEMPTS));
        let mut cuts = places.filter(|_| !self.secrets.is_empty()).map(|at| charset.boundary(line, at));
        let safe = cuts.find(|&cut| {
            let mut text = Batch::new();
            let from = if cut > margin + 4 { charset.boundary(line, cut - margin) } else { 0 };
            let middle = charset.convert(&line[from..cut], &mut text).len();
            charset.convert(&line[cut..limit], &mut text);
            !self.secrets.cross(text.buffer(), middle)
        });
        safe.unwrap_or_else(|| charset.boundary(line, limit))
    }
}
