//! Following a listing to its end.

use std::collections::HashSet;

use fishweir_event::{Fault, FaultKind};
use xxhash_rust::xxh3::xxh3_128;

/// Ends a listing whose tokens are ever new.
const PAGE_LIMIT: usize = 1_000_000;

/// Calls `page` with no token, and then with each token or link that it returns, until that is absent or
/// empty. A page with nothing on it does not end a listing. A token that comes twice is a fault.
pub(crate) fn each_page(
    mut page: impl FnMut(Option<&str>) -> Result<Option<String>, Fault>,
) -> Result<(), Fault> {
    let (mut seen, mut token) = (HashSet::new(), None);
    while let Some(next) = page(token.as_deref())?.filter(|next| !next.is_empty()) {
        if !seen.insert(xxh3_128(next.as_bytes())) {
            return Err(Fault::new(FaultKind::Temporary, "the service's pages lead in a circle"));
        } else if seen.len() >= PAGE_LIMIT {
            return Err(Fault::new(FaultKind::Temporary, "the listing has over a million pages"));
        }
        token = Some(next);
    }
    Ok(())
}
