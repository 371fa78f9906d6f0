//! A destination's server, which answers one request at a time.

use std::sync::Mutex;

use fishweir_connectors::Endpoint;

pub(crate) use crate::fake::Request;
use crate::fake::{Answer, Fake};

impl Request {
    /// A parameter of the query, as it was sent.
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.target.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

/// With `None`, the connection is closed unanswered.
pub(crate) type Reply = Option<(u16, String)>;

pub(crate) fn serve(reply: impl FnMut(Request) -> Reply + Send + 'static) -> Endpoint {
    let reply = Mutex::new(reply);
    let fake = Fake::serve(move |request| {
        reply.lock().unwrap()(request.clone())
            .map_or(Answer::hang_up(), |(status, body)| Answer::new(status, body))
    });
    Endpoint::new("127.0.0.1", fake.port)
}
