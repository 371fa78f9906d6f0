//! One try at a request, on one host.

use std::time::Duration;

use fishweir_event::{Fault, Timestamp};

use super::Answer;
use crate::http::{Client, Cookies, Reply};

/// A reply may have an error for each event.
const REPLY_LIMIT_BYTES: u64 = 64 << 20;

pub(crate) struct Exchange<'a> {
    pub(crate) client: &'a Client,
    /// Those that this host has set on this connection. A protocol may swap in its own.
    pub(crate) cookies: &'a mut Cookies,
    pub(super) body: &'a [u8],
    pub(super) is_gzip: bool,
    pub(super) status: Option<u16>,
    pub(super) retry_after: Duration,
}

impl Exchange<'_> {
    /// Posts the body to `path`, which may have a query, with those of `headers` that have a value.
    pub(crate) fn post(&mut self, path: &str, headers: &[(&str, Option<&str>)]) -> Result<Reply, Fault> {
        let cookies = self.cookies.header();
        let own = [("content-encoding", self.is_gzip.then_some("gzip")), ("cookie", cookies.as_deref())];
        let reply = self.client.post(path, &[], &[headers, &own].concat(), self.body, REPLY_LIMIT_BYTES)?;
        self.cookies.keep(&reply);
        (self.status, self.retry_after) = (Some(reply.status), reply.retry_after(Timestamp::now()));
        Ok(reply)
    }

    /// What `reply` means if it is no success, and has no meaning of the protocol's own.
    pub(crate) fn failure(&self, reply: &Reply) -> Result<Answer, Fault> {
        if reply.status == 413 { Ok(Answer::TooLarge) } else { Err(self.client.fault(reply)) }
    }
}
