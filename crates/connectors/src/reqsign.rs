//! What reqsign asks of its host: files, programs, cryptography and HTTP. All of it blocks.
#![allow(dead_code, reason = "each vendor uses a part, and any may be built alone")]

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fmt};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use aws_lc_rs::{digest, hmac};
use bytes::Bytes;
use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use fishweir_net::Tls;
use fishweir_net::rustls::pki_types::PrivateKeyDer;
use fishweir_net::rustls::pki_types::pem::PemObject;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv};
use ureq::http;

use crate::http::{Dialect, Judgement, Reply, Request, Service};

/// Outside a cloud nothing answers at the metadata address, and that must not take long to find out.
const METADATA_PATIENCE: (u32, Duration) = (2, Duration::from_secs(2));

/// The process's variables, but for those that are empty.
pub(crate) fn environment() -> HashMap<String, String> {
    let all = env::vars_os().filter_map(|(name, it)| name.into_string().ok().zip(it.into_string().ok()));
    all.filter(|(_, value)| !value.is_empty()).collect()
}

/// The surroundings in which credentials are found. `errors` judges and describes the vendor's replies.
pub(crate) fn context(
    env: StaticEnv,
    tls: Option<&Tls>,
    errors: impl Dialect + Copy,
    stop: &StopSignal,
) -> Context {
    signing_context()
        .with_env(env)
        .with_file_read(Machine)
        .with_command_execute(Machine)
        .with_http_send(Network { tls: tls.cloned(), errors, stop: stop.clone() })
}

/// All that signing needs.
pub(crate) fn signing_context() -> Context {
    Context::new().with_crypto(Machine)
}

/// An error's message and its cause. Its context is left out, since that can quote a reply with keys in it.
pub(crate) fn words(error: &Error) -> String {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<Error>());
    cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

pub(crate) fn sha256_hex(bytes: &[u8]) -> Result<String> {
    reqsign_core::hash::hex_sha256(&Machine, bytes)
}

#[derive(Debug)]
struct Machine;

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl CommandExecute for Machine {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let output = Command::new(program).args(args).stdin(Stdio::null()).output()?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: Vec::new(),
        })
    }
}

fn sized<const N: usize>(hash: impl AsRef<[u8]>) -> Result<[u8; N]> {
    hash.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}

impl CryptoProvider for Machine {
    /// It names the files of the single sign-on cache.
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let key = match PrivateKeyDer::from_pem_slice(private_key_pem) {
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            _ => None,
        };
        let key = key.ok_or_else(|| {
            Error::credential_invalid("the private key is no RSA key of 2,048 to 4,096 bits")
        })?;
        let mut signature = vec![0; key.public_modulus_len()];
        let signed = key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature);
        signed.map(|()| signature).map_err(|_| Error::unexpected("signing failed"))
    }
}

struct Network<D> {
    tls: Option<Tls>,
    errors: D,
    stop: StopSignal,
}

impl<D> fmt::Debug for Network<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Network")
    }
}

/// Retries what may pass, and leaves every other reply for reqsign to judge.
struct AsGiven<D>(D);

impl<D: Dialect> Dialect for AsGiven<D> {
    fn sign(&self, _: &mut Request, _: &StopSignal) -> std::result::Result<(), Fault> {
        Ok(())
    }

    fn judge(&self, reply: &Reply) -> Judgement {
        match self.0.judge(reply) {
            Judgement::Expired | Judgement::Denied => Judgement::Refused,
            other => other,
        }
    }

    fn describe(&self, reply: &Reply) -> Option<String> {
        self.0.describe(reply)
    }
}

impl<D: Dialect + Copy> HttpSend for Network<D> {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let (uri, failed) =
            (request.uri(), |fault: Fault| Error::unexpected(fault.to_string()).set_retryable(true));
        let origin =
            format!("{}://{}", uri.scheme_str().unwrap_or(""), uri.authority().map_or("", |it| it.as_str()));
        let mut service = Service::new(&origin, self.tls.as_ref(), AsGiven(self.errors)).map_err(failed)?;
        if service.endpoint().tls.is_none() {
            service = service.patience(METADATA_PATIENCE.0, METADATA_PATIENCE.1);
        }
        let method = ["PUT", "POST"].into_iter().find(|method| request.method() == *method).unwrap_or("GET");
        let mut own = Request { body: request.body().to_vec(), ..Request::new(method, uri.to_string()) };
        for (name, value) in request.headers() {
            own = own.header(name.as_str(), value.to_str()?);
        }
        let (Ok(reply) | Err(reply)) = service.try_send(&own, &self.stop).map_err(failed)?;
        let mut response = http::Response::builder().status(reply.status).body(Bytes::from(reply.body))?;
        *response.headers_mut() = reply.headers;
        Ok(response)
    }
}
