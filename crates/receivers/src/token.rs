use fishweir_net::Secret;

/// A token that senders may present, and what goes with it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Token {
    /// The token's name in messages, and in the source of events that name none.
    pub name: String,
    /// The token itself.
    pub secret: Secret,
    /// The source of events that name none.
    pub source: Option<String>,
    /// The sourcetype of events that name none.
    pub sourcetype: Option<String>,
    /// The index of events that name none.
    pub index: Option<String>,
    /// The indexes that events may name, besides `index`. If it is empty they may name any.
    pub indexes: Vec<String>,
    /// Turns on the Event Collector's channels and indexer acknowledgement.
    pub ack: bool,
    /// Lets the Event Collector accept the token in a URL's query, where proxies may log it.
    pub query_auth: bool,
    /// Refuses the token as disabled, and not as unknown.
    pub disabled: bool,
}

impl Token {
    /// A token with no defaults, which may write to any index.
    pub fn new(name: impl Into<String>, secret: Secret) -> Self {
        Self {
            name: name.into(),
            secret,
            source: None,
            sourcetype: None,
            index: None,
            indexes: Vec::new(),
            ack: false,
            query_auth: false,
            disabled: false,
        }
    }

    /// The index of the token `offered`. All are compared, so that timing does not reveal which one matched.
    pub(crate) fn position<'a>(tokens: impl Iterator<Item = &'a Self>, offered: &[u8]) -> Option<usize> {
        tokens.enumerate().filter(|(_, token)| token.secret.matches(offered)).last().map(|(index, _)| index)
    }

    /// Whether an event may name `index`. Naming none is always allowed.
    pub(crate) fn allows(&self, index: &[u8]) -> bool {
        index.is_empty()
            || self.indexes.is_empty()
            || self.indexes.iter().chain(&self.index).any(|allowed| allowed.as_bytes() == index)
    }

    /// The token's host, source, sourcetype and index, each empty if it has none.
    pub(crate) fn defaults(&self) -> [&[u8]; 4] {
        [&None, &self.source, &self.sourcetype, &self.index]
            .map(|name| name.as_deref().unwrap_or_default().as_bytes())
    }
}
