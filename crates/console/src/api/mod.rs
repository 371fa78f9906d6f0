//! The JSON API, which is all that the pages use.

pub(crate) mod feeds;
pub(crate) mod jobs;
pub(crate) mod offsets;
pub(crate) mod overview;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use crate::reply::Refusal;

const PAGE_ROWS: usize = 50;
const MAX_ROWS: usize = 10_000;

/// A request's query. An empty value is as good as none, which is what a form sends for "any".
pub(crate) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub(crate) fn of(query: Option<&str>) -> Self {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let value = self.0.remove(name).map(|value| value.parse());
        value.transpose().map_err(|error| Refusal::bad(format!("{name}: {error}")))
    }

    /// Takes `skip` and `limit`, and refuses whatever is left, so that a mistyped filter is not ignored.
    fn finish_with_page(mut self) -> Result<(usize, usize), Refusal> {
        let (skip, limit) = (self.take("skip")?.unwrap_or(0), self.take("limit")?.unwrap_or(PAGE_ROWS));
        if limit > MAX_ROWS {
            return Err(Refusal::bad(format!("limit: the most is {MAX_ROWS}; use skip for the rest")));
        }
        self.finish().map(|()| (skip, limit))
    }

    fn finish(self) -> Result<(), Refusal> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |name| Err(Refusal::bad(format!("{name:?} is no parameter here"))))
    }
}
