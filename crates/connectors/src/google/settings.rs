//! The settings that every Google Cloud source takes.

use std::fmt;
use std::path::PathBuf;

use fishweir_net::Tls;

/// How to reach Google Cloud.
///
/// Without `credentials`, they are Application Default Credentials: the file that
/// `GOOGLE_APPLICATION_CREDENTIALS` names, else gcloud's, else the machine's service account. Those are never
/// sent to an `http://` endpoint, which is taken for an emulator.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Google {
    /// A URL in place of the service's own.
    pub endpoint: Option<String>,
    /// The authorities to trust, in place of the system's.
    pub tls: Option<Tls>,
    /// A JSON file with a service account's key, a user's credentials or a workload identity federation. It is
    /// read again for each new token.
    pub credentials: Option<PathBuf>,
}

/// Leaves out the URL, which may hold a secret.
impl fmt::Debug for Google {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Google").field("credentials", &self.credentials).finish_non_exhaustive()
    }
}
