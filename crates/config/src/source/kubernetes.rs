//! The `kubernetes` table of a source with `preset = "kubernetes"`.

use std::time::Duration;

use fishweir_connectors::Endpoint;
use fishweir_connectors::kubernetes::{ApiServer, PodWatch};
use fishweir_files::Kubernetes;
use fishweir_net::{SecretSource, Tls};
use serde::Deserialize;

use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};
use crate::{address, values};

/// Holds the node's name, as a DaemonSet sets it from `spec.nodeName`.
const NODE_VARIABLE: &str = "NODE_NAME";
const API_FORM: &str = "expected in-cluster, or the API server's address as in https://HOST:6443";
const LONGEST_START_WAIT: Duration = Duration::from_mins(10);

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [source.kubernetes] table")]
pub(super) struct KubernetesTable {
    pub(super) api: Option<String>,
    node: Option<String>,
    token: Option<SecretSource>,
    tls: Option<Tls>,
    #[serde(deserialize_with = "values::duration")]
    start_wait: Option<Duration>,
}

impl KubernetesTable {
    pub(super) fn read(keys: &mut Keys<'_>) -> Self {
        let mut table: Self = keys.get("kubernetes", Self::deserialize);
        table.token = table.token.take().map(|token| values::resolve_secret(keys.folder, token));
        if let Some(Tls { cert, key, ca, .. }) = &mut table.tls {
            values::resolve_each(keys.folder, [cert, key, ca]);
        }
        table
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        let cause = "a node's name has only lower-case letters, digits, dashes and dots";
        ensure(self.node.as_deref().is_none_or(is_name), "node", cause)?;
        ensure(self.start_wait <= Some(LONGEST_START_WAIT), "start_wait", "it is at most 10m")?;
        let Some(api) = &self.api else {
            let given = [
                ("token", self.token.is_some()),
                ("tls", self.tls.is_some()),
                ("start_wait", self.start_wait.is_some()),
            ];
            return given
                .into_iter()
                .try_for_each(|(key, is_given)| ensure(!is_given, key, "it needs `api`"));
        };
        let is_plain = endpoint(api).map_err(|it| it.key("api"))?.is_some_and(|it| it.tls.is_none());
        ensure(!is_plain || self.tls.is_none(), "tls", "it needs an `api` with https://")
    }

    /// The settings without the API server, for what only looks at files.
    pub(super) fn offline(&self) -> Kubernetes {
        let from_environment = || std::env::var(NODE_VARIABLE).ok().filter(|name| !name.is_empty());
        self.node.clone().or_else(from_environment).into_iter().fold(Kubernetes::default(), Kubernetes::node)
    }

    pub(super) fn build(&self) -> Result<Kubernetes> {
        let Some(api) = &self.api else { return Ok(self.offline()) };
        let mut server = match endpoint(api)? {
            Some(endpoint) => ApiServer::new(endpoint),
            None => ApiServer::in_cluster().map_err(Invalid::new)?,
        };
        server.token = self.token.clone().or(server.token);
        server.endpoint.tls = self.tls.clone().or(server.endpoint.tls);
        let watch = PodWatch::new(server).map_err(Invalid::new)?;
        Ok(self.offline().pods(self.start_wait.into_iter().fold(watch, PodWatch::start_wait)))
    }
}

/// The address that `api` gives, or `None` for `in-cluster`. Errors do not quote it, since it may hold a password.
fn endpoint(api: &str) -> Result<Option<Endpoint>> {
    let api = api.trim();
    let (tls, default_port) = match address::scheme(api).as_deref() {
        None if api.eq_ignore_ascii_case("in-cluster") => return Ok(None),
        Some("https") => (Some(Tls::default()), 443),
        Some("http") => (None, 80),
        _ => return Err(Invalid::new(API_FORM)),
    };
    let place = address::after_scheme(api).trim_end_matches('/');
    if place.is_empty() || place.contains(['/', '@', '?', '#']) {
        return Err(Invalid::new(API_FORM));
    }
    let (host, port) = address::host_and_port(place)?;
    Ok(Some(Endpoint {
        host: host.trim_matches(['[', ']']).to_owned(),
        port: port.unwrap_or(default_port),
        tls,
    }))
}
