//! The cookies by which a load balancer keeps a client with one server.

use std::collections::BTreeMap;

use super::Reply;

/// Load balancers set only a few cookies. Any beyond this many are ignored.
const LIMIT: usize = 32;

#[derive(Default)]
pub(crate) struct Cookies(BTreeMap<String, String>);

impl Cookies {
    /// Attributes are ignored, because these go back only to the host that set them. Expiry is ignored too,
    /// because a load balancer treats an expired cookie like a missing one.
    pub(crate) fn keep(&mut self, reply: &Reply) {
        let pairs = reply.headers.get_all("set-cookie").into_iter();
        for (name, value) in pairs.filter_map(|it| it.to_str().ok()?.split(';').next()?.split_once('=')) {
            let (name, value) = (name.trim(), value.trim());
            if self.0.remove(name).is_some() || self.0.len() < LIMIT {
                self.0.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
            }
        }
    }

    pub(crate) fn header(&self) -> Option<String> {
        let pairs: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        (!pairs.is_empty()).then(|| pairs.join("; "))
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
