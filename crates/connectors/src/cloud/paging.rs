//! Follows a paged listing to its end.

use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_128;

use super::RequestError;
use crate::fault::temporary;

/// Ends a listing that returns new tokens for ever.
const PAGE_LIMIT: usize = 1_000_000;

/// Calls `page` with no token, and then with each token or link that it returns, until that is absent or empty.
/// An empty page does not end a listing. A token that comes twice is a fault.
pub(crate) fn each_page(
    mut page: impl FnMut(Option<&str>) -> Result<Option<String>, RequestError>,
) -> Result<(), RequestError> {
    let (mut seen, mut token) = (HashSet::new(), None);
    while let Some(next) = page(token.as_deref())?.filter(|next| !next.is_empty()) {
        if !seen.insert(xxh3_128(next.as_bytes())) {
            return Err(temporary("the service's pages lead in a circle").into());
        } else if seen.len() >= PAGE_LIMIT {
            return Err(temporary("the listing has over a million pages").into());
        }
        token = Some(next);
    }
    Ok(())
}
