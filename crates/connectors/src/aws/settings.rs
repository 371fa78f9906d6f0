//! The settings that every AWS source takes.

use std::collections::HashMap;
use std::fmt;

use fishweir_net::{Secret, Tls};

/// How to reach AWS. A setting that is left out is found in the way that AWS's own tools find it.
///
/// Without `keys` or a `profile`, credentials come from the first of these that has any: the environment,
/// the shared files, a web identity token, the container's role and the instance's role.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Aws {
    /// By default `AWS_REGION`, the profile's or the instance's.
    pub region: Option<String>,
    /// A URL in place of the service's own. By default `AWS_ENDPOINT_URL_<SERVICE>`, `AWS_ENDPOINT_URL` or the
    /// profile's.
    pub endpoint: Option<String>,
    /// Where roles are assumed. By default `AWS_ENDPOINT_URL_STS`, `AWS_ENDPOINT_URL` or, unless `endpoint` is
    /// set, AWS's own STS.
    pub sts_endpoint: Option<String>,
    /// The authorities to trust, in place of the system's.
    pub tls: Option<Tls>,
    /// The keys to sign with.
    pub keys: Option<Keys>,
    /// A profile in the shared files. If it is set, no other source of credentials is tried.
    pub profile: Option<String>,
    /// A role to assume with those credentials.
    pub role_arn: Option<String>,
    /// The external id that the role's trust policy requires.
    pub external_id: Option<String>,
    /// Replaces the process's `AWS_` variables and its `HOME`.
    pub environment: Option<HashMap<String, String>>,
}

/// Leaves out the URLs and the environment, which may hold secrets.
impl fmt::Debug for Aws {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Aws").field("region", &self.region).finish_non_exhaustive()
    }
}

/// An access key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Keys {
    /// Its id.
    pub access_key_id: String,
    /// Its secret.
    pub secret_access_key: Secret,
    /// The token that goes with a temporary key.
    pub session_token: Option<Secret>,
}

impl Keys {
    /// A key with no session token.
    pub fn new(access_key_id: impl Into<String>, secret_access_key: Secret) -> Self {
        Self { access_key_id: access_key_id.into(), secret_access_key, session_token: None }
    }
}
