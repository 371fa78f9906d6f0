//! Says where a first sync would start each file, without opening any.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use fishweir_seekstate::File;

use super::Scanner;
use crate::source::context::Context;

impl Scanner {
    /// Describes each file that the patterns cover. `found_by` has the id of the pattern that found each file
    /// before, for a volume that does not know the links through which it did.
    pub(in crate::source) fn describe_all(
        &mut self,
        cx: &mut Context,
        found_by: HashMap<Arc<Path>, u64>,
    ) -> Vec<File> {
        let (mut scan, patterns) = (self.walk(cx, true, Vec::new()), self.scope.patterns_by_id());
        for (path, id) in found_by.iter().filter(|(path, _)| scan.at(path).is_none()) {
            if let Some(&pattern) = patterns.get(id) {
                self.tree.add_file(&cx.catalog.logs().log_of(path), pattern, &self.scope.patterns);
            }
        }
        self.walk_tree(cx, &mut scan, false);
        scan.found.iter().map(|found| self.describe(cx, &scan, found).0).collect()
    }
}
