//! What reqsign asks of its host: files, programs, hashes and HTTP. All of it blocks.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fmt};

use bytes::Bytes;
use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use fishweir_net::Tls;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv};
use ring::{digest, hmac};
use ureq::http;

use super::{Aws, client};
use crate::http::{Dialect, Judgement, Reply, Request, Service};

/// Off EC2 nothing answers at the metadata address, and that must not take long to find out.
const METADATA_PATIENCE: (u32, Duration) = (2, Duration::from_secs(2));

/// The surroundings in which `aws` finds its credentials. `region` is for STS, if nothing else names one.
pub(super) fn context(aws: &Aws, region: Option<&str>, stop: &StopSignal) -> Context {
    let own = || env::vars_os().filter_map(|(name, it)| name.into_string().ok().zip(it.into_string().ok()));
    let mut envs: HashMap<_, _> = aws.environment.clone().unwrap_or_else(|| own().collect());
    envs.retain(|_, value| !value.is_empty());
    let home_dir = if aws.environment.is_some() { envs.get("HOME").map(Into::into) } else { env::home_dir() };
    let given = [
        ("AWS_REGION", aws.region.as_deref().or(region)),
        ("AWS_ENDPOINT_URL_STS", aws.sts_endpoint.as_deref().or(aws.endpoint.as_deref())),
        ("AWS_STS_REGIONAL_ENDPOINTS", region.map(|_| "regional")),
    ];
    envs.extend(given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))));
    signing_context()
        .with_env(StaticEnv { home_dir, envs })
        .with_file_read(Machine)
        .with_command_execute(Machine)
        .with_http_send(Network { tls: aws.tls.clone(), stop: stop.clone() })
}

/// All that signing needs.
pub(super) fn signing_context() -> Context {
    Context::new().with_crypto(Machine)
}

/// An error's message and its cause. Its context is left out, since that can quote a reply with keys in it.
pub(super) fn words(error: &Error) -> String {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<Error>());
    cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

pub(super) fn sha256_hex(bytes: &[u8]) -> Result<String> {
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
}

struct Network {
    tls: Option<Tls>,
    stop: StopSignal,
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Network")
    }
}

/// Retries what may pass, and leaves every other reply for reqsign to judge.
struct AsGiven;

impl Dialect for AsGiven {
    fn sign(&self, _: &mut Request, _: &StopSignal) -> std::result::Result<(), Fault> {
        Ok(())
    }

    fn judge(&self, reply: &Reply) -> Judgement {
        match client::judge(reply) {
            Judgement::Expired | Judgement::Denied => Judgement::Refused,
            other => other,
        }
    }

    fn describe(&self, reply: &Reply) -> Option<String> {
        client::describe(reply)
    }
}

impl HttpSend for Network {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let (uri, failed) =
            (request.uri(), |fault: Fault| Error::unexpected(fault.to_string()).set_retryable(true));
        let origin =
            format!("{}://{}", uri.scheme_str().unwrap_or(""), uri.authority().map_or("", |it| it.as_str()));
        let mut service = Service::new(&origin, self.tls.as_ref(), AsGiven).map_err(failed)?;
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
