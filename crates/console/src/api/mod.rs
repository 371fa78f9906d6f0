//! The JSON API. The web pages get all their data from it.

pub(crate) mod feeds;
pub(crate) mod handlers;
pub(crate) mod jobs;
pub(crate) mod offsets;
pub(crate) mod overview;
mod troubled;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use crate::reply::HttpError;

const PAGE_ROWS: usize = 50;
const MAX_ROWS: usize = 10_000;

/// A request's query. An empty value counts as absent, because that is what a form sends for "any".
pub(crate) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub(crate) fn of(query: Option<&str>) -> Self {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, HttpError> {
        let value = self.0.remove(name).map(|value| value.parse());
        value.transpose().map_err(|error| HttpError::bad_request(format!("{name}: {error}")))
    }

    fn require<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<T, HttpError> {
        self.take(name)?.ok_or_else(|| HttpError::bad_request(format!("{name}: it is required")))
    }

    /// Takes `skip` and `limit`, and refuses whatever is left, so that a mistyped filter is not ignored.
    fn finish_with_page(mut self) -> Result<(usize, usize), HttpError> {
        let (skip, limit) = (self.take("skip")?.unwrap_or(0), self.take("limit")?.unwrap_or(PAGE_ROWS));
        if limit > MAX_ROWS {
            return Err(HttpError::bad_request(format!(
                "limit: the most is {MAX_ROWS}; use skip for the rest"
            )));
        }
        self.finish().map(|()| (skip, limit))
    }

    fn finish(self) -> Result<(), HttpError> {
        let Some(name) = self.0.keys().next() else { return Ok(()) };
        Err(HttpError::bad_request(format!("{name:?} is no parameter here")))
    }
}
