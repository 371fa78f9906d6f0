use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::Deserialize;

use crate::fingerprint::{self, Fingerprint};
use crate::verifier::{Trust, Verifier};

/// The PEM files of one end of a TLS 1.2 or 1.3 connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// This end's certificate, followed by any intermediate ones. A server needs it.
    pub cert: Option<PathBuf>,
    /// Its private key, unencrypted. By default it is in the certificate's file.
    pub key: Option<PathBuf>,
    /// The authorities that sign the other end's certificate. With it, a server requires client certificates.
    pub ca: Option<PathBuf>,
    /// For a client, in place of `ca`: the only certificates that the server may have. Their names, dates and
    /// issuers are not checked.
    #[serde(rename = "fingerprint", default, deserialize_with = "fingerprint::one_or_more")]
    pub fingerprints: Vec<Fingerprint>,
}

/// A [`Tls`] setting that cannot be used. It never holds any part of a key.
#[derive(Debug, thiserror::Error)]
#[error("tls.{setting}: {cause}")]
pub struct TlsError {
    setting: &'static str,
    cause: String,
}

fn invalid<E: Display>(setting: &'static str) -> impl Fn(E) -> TlsError {
    move |cause| TlsError { setting, cause: cause.to_string() }
}

/// The cryptography behind every TLS connection.
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl Tls {
    /// Builds a server's configuration.
    ///
    /// # Errors
    ///
    /// If there is no certificate, a file cannot be used, or the key is not the certificate's.
    #[doc(hidden)]
    pub fn server(&self) -> Result<ServerConfig, TlsError> {
        if !self.fingerprints.is_empty() {
            let cause = "it pins a server's certificate; a listener checks clients by `ca`";
            return Err(invalid("fingerprint")(cause));
        }
        let (chain, key) =
            self.identity()?.ok_or("a listener needs a certificate").map_err(invalid("cert"))?;
        let provider = crypto();
        let verifier = match self.authorities()? {
            Some(roots) => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .map_err(invalid("ca"))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(invalid("cert"))?.with_client_cert_verifier(verifier);
        builder.with_single_cert(chain, key).map_err(unusable_key)
    }

    /// Builds a client's configuration. With neither a `ca` nor fingerprints, it trusts `default_roots`.
    ///
    /// # Errors
    ///
    /// If a file cannot be used, or the key is not the certificate's.
    #[doc(hidden)]
    pub fn client(&self, default_roots: impl FnOnce() -> RootCertStore) -> Result<ClientConfig, TlsError> {
        let trust = match (self.authorities()?, &self.fingerprints[..]) {
            (roots, []) => Trust::Authorities(roots.unwrap_or_else(default_roots)),
            (None, pinned) => Trust::Pinned(pinned.to_vec()),
            _ => return Err(invalid("fingerprint")("it takes the place of `ca`: leave that out")),
        };
        let provider = crypto();
        let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(invalid("cert"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match self.identity()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(unusable_key),
            None => Ok(builder.with_no_client_auth()),
        }
    }

    fn identity(&self) -> Result<Option<Identity>, TlsError> {
        let cert = match (&self.cert, &self.key) {
            (Some(cert), _) => cert,
            (None, Some(_)) => return Err(invalid("cert")("a key needs its certificate")),
            (None, None) => return Ok(None),
        };
        let chain = certificates(cert).map_err(invalid("cert"))?;
        let path = self.key.as_ref().unwrap_or(cert);
        let key =
            PrivateKeyDer::from_pem_file(path).map_err(|e| unreadable(path, "unencrypted private key", e));
        Ok(Some((chain, key.map_err(invalid("key"))?)))
    }

    fn authorities(&self) -> Result<Option<RootCertStore>, TlsError> {
        let Some(path) = &self.ca else { return Ok(None) };
        let mut roots = RootCertStore::empty();
        for certificate in certificates(path).map_err(invalid("ca"))? {
            roots.add(certificate).map_err(|error| invalid("ca")(format!("{}: {error}", path.display())))?;
        }
        Ok(Some(roots))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .and_then(|all: Vec<_>| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unreadable(path, "certificate", error))
}

/// Replaces the PEM reader's own messages, which can quote the file and so a key.
fn unreadable(path: &Path, wanted: &str, error: pem::Error) -> String {
    match error {
        pem::Error::Io(error) => format!("{}: {error}", path.display()),
        _ => format!("{} holds no {wanted} in PEM form", path.display()),
    }
}

fn unusable_key(error: rustls::Error) -> TlsError {
    match error {
        rustls::Error::InconsistentKeys(_) => invalid("key")("it is not the key of the certificate"),
        _ => invalid("key")(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_names_its_setting() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, text: String| {
            std::fs::write(dir.path().join(name), text).unwrap();
            Some(dir.path().join(name))
        };
        let [ours, other] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        let cert = write("cert", ours.cert.pem());
        let both = write("both", ours.cert.pem() + &ours.signing_key.serialize_pem());
        let wrong = write("wrong", other.signing_key.serialize_pem());
        let error = |tls: Tls| tls.server().unwrap_err().to_string();

        assert!(Tls { cert: both.clone(), ..Tls::default() }.server().is_ok());
        assert_eq!(error(Tls::default()), "tls.cert: a listener needs a certificate");
        assert!(
            error(Tls { cert: cert.clone(), ..Tls::default() }).contains("holds no unencrypted private key")
        );
        assert_eq!(
            error(Tls { cert, key: wrong.clone(), ca: None, ..Tls::default() }),
            "tls.key: it is not the key of the certificate"
        );
        assert!(error(Tls { cert: both, key: None, ca: wrong, ..Tls::default() }).starts_with("tls.ca: "));
    }
}
