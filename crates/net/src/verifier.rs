//! Decides whether to trust a server's certificate, and says what to do about one that is refused.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};

use crate::Fingerprint;

const SEQUENCE_TAG: u8 = 0x30;

#[derive(Debug)]
pub(crate) enum Trust {
    Authorities(RootCertStore),
    /// Exactly these certificates, whatever their names, dates and issuers.
    Pinned(Vec<Fingerprint>),
}

#[derive(Debug)]
pub(crate) struct Verifier {
    pub(crate) trust: Trust,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug, thiserror::Error)]
#[error("the server's certificate is refused: {0}")]
struct Refusal(String);

fn refusal(why: String) -> Error {
    Error::Other(OtherError(std::sync::Arc::new(Refusal(why))))
}

fn explain(error: &Error) -> String {
    use CertificateError::{NotValidForNameContext, Other, UnknownIssuer};
    match error {
        Error::InvalidCertificate(Other(cause))
            if matches!(cause.0.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion)) =>
        {
            "it is of X.509 version 1, as Splunk's default one is, so it names no host and no `ca` can make it valid"
                .to_owned()
        }
        Error::InvalidCertificate(NotValidForNameContext { presented, .. }) if presented.is_empty() => {
            "it has no subject alternative name, so no `ca` can make it valid".to_owned()
        }
        Error::InvalidCertificate(UnknownIssuer) => "its issuer is unknown, and `ca` can name that".to_owned(),
        Error::InvalidCertificate(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

/// It uses webpki's parser of trust anchors, because that of server certificates rejects X.509 version 1.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    // The anchor holds the contents of the key's DER sequence, so the tag and the length must be put back.
    let contents = anchor.subject_public_key_info.as_ref();
    let head: &[u8] =
        match u16::try_from(contents.len()).map_err(|_| CertificateError::BadEncoding)?.to_be_bytes() {
            [0, low @ ..0x80] => &[SEQUENCE_TAG, low],
            [0, low] => &[SEQUENCE_TAG, 0x81, low],
            [high, low] => &[SEQUENCE_TAG, 0x82, high, low],
        };
    Ok([head, contents].concat().into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let found = Fingerprint::of(certificate);
        match &self.trust {
            Trust::Pinned(pinned) if pinned.contains(&found) => Ok(ServerCertVerified::assertion()),
            Trust::Pinned(_) => Err(refusal(format!("its fingerprint is {found}, which is not a pinned one"))),
            Trust::Authorities(roots) => ParsedCertificate::try_from(certificate)
                .and_then(|it| {
                    verify_server_cert_signed_by_trust_anchor(&it, roots, intermediates, now, self.algorithms.all)?;
                    verify_server_name(&it, name)
                })
                .map(|()| ServerCertVerified::assertion())
                .map_err(|error| {
                    refusal(format!(
                        "{}. To trust this one certificate, check on the server that its SHA-256 fingerprint is \
                         {found}, and set that as `fingerprint`, in place of any `ca`",
                        explain(&error)
                    ))
                }),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not fix the curve, so it can stand for several algorithms.
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        let is_valid = algorithms.any(|it| key.verify_signature(*it, message, signed.signature()).is_ok());
        is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rcgen::{CertificateParams, KeyPair};
    use rustls::sign::{CertifiedKey, SingleCertAndKey};
    use rustls::version::{TLS12, TLS13};
    use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection, SupportedProtocolVersion};

    use super::*;
    use crate::{Tls, crypto};

    /// A handshake in memory with a server called `splunk`, which signs with `key`.
    fn handshake(
        tls: &Tls,
        certificate: &CertificateDer<'static>,
        key: &KeyPair,
        version: &'static SupportedProtocolVersion,
    ) -> Result<(), String> {
        let key = crypto().key_provider.load_private_key(key.serialize_der().try_into().unwrap()).unwrap();
        let identity = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.clone()], key));
        let server =
            ServerConfig::builder_with_provider(crypto()).with_protocol_versions(&[version]).unwrap();
        let server = server.with_no_client_auth().with_cert_resolver(Arc::new(identity));
        let client = Arc::new(tls.client(RootCertStore::empty).unwrap());
        let mut ends: [Connection; 2] = [
            ClientConnection::new(client, "splunk".try_into().unwrap()).unwrap().into(),
            ServerConnection::new(Arc::new(server)).unwrap().into(),
        ];
        while ends.iter().any(|end| end.is_handshaking()) {
            let mut bytes = Vec::new();
            ends[0].write_tls(&mut bytes).unwrap();
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                ends[1].read_tls(&mut rest).unwrap();
                ends[1].process_new_packets().map_err(|error| error.to_string())?;
            }
            ends.reverse();
        }
        Ok(())
    }

    #[test]
    fn a_pin_admits_only_the_holder_of_that_certificates_key() {
        let algorithms =
            [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P521_SHA512, &rcgen::PKCS_ED25519];
        for (algorithm, version) in algorithms.into_iter().flat_map(|it| [(it, &TLS12), (it, &TLS13)]) {
            let keys = [(); 2].map(|()| KeyPair::generate_for(algorithm).unwrap());
            let [ours, other] = keys
                .each_ref()
                .map(|key| CertificateParams::default().self_signed(key).unwrap().der().clone());
            let tls =
                Tls { fingerprints: vec![Fingerprint::of(b""), Fingerprint::of(&ours)], ..Tls::default() };
            handshake(&tls, &ours, &keys[0], version).unwrap();
            assert!(handshake(&tls, &ours, &keys[1], version).unwrap_err().contains("BadSignature"));
            let wrong = handshake(&tls, &other, &keys[1], version).unwrap_err();
            assert!(
                wrong.contains(&format!("{}, which is not a pinned one", Fingerprint::of(&other))),
                "{wrong}"
            );
        }
    }

    #[test]
    fn an_authority_vouches_only_for_the_right_name_and_a_refusal_says_what_to_pin() {
        let (dir, key) = (tempfile::tempdir().unwrap(), KeyPair::generate().unwrap());
        let cases =
            [(&["splunk"][..], ""), (&["other"], "not valid for name"), (&[], "no subject alternative name")];
        for (names, why) in cases {
            let names: Vec<_> = names.iter().map(ToString::to_string).collect();
            let certificate = CertificateParams::new(names).unwrap().self_signed(&key).unwrap();
            std::fs::write(dir.path().join("ca"), certificate.pem()).unwrap();
            let tls = Tls { ca: Some(dir.path().join("ca")), ..Tls::default() };
            let (der, pin) = (certificate.der(), Fingerprint::of(certificate.der()).to_string());
            match handshake(&tls, der, &key, &TLS13) {
                Ok(()) => assert_eq!(why, ""),
                Err(error) => {
                    assert!(!why.is_empty() && error.contains(why) && error.contains(&pin), "{error}")
                }
            }
            assert!(handshake(&Tls::default(), der, &key, &TLS12).unwrap_err().contains("issuer is unknown"));
        }
    }
}
