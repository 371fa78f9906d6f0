//! Signs requests with Signature Version 4.

use std::sync::Arc;

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use fishweir_net::Secret;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::SignRequest;
use ureq::http;

use super::credentials::Credentials;
use crate::cloud::{Request, Signer, reqsign};
use crate::fault::temporary;

pub(super) struct Signing {
    signer: RequestSigner,
    region: String,
    credentials: Arc<Credentials>,
}

impl Signing {
    pub(super) fn new(service: &str, region: &str, credentials: Arc<Credentials>) -> Self {
        Self { signer: RequestSigner::new(service, region), region: region.to_owned(), credentials }
    }

    fn signed_headers(
        &self,
        request: &Request,
        credential: &Credential,
    ) -> reqsign_core::Result<Vec<(String, String)>> {
        let head = http::Request::builder().method(request.method).uri(&request.url);
        let head = request.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
        let head = head.header("x-amz-content-sha256", reqsign::sha256_hex(&request.body)?);
        let mut head = head.body(())?.into_parts().0;
        pollster::block_on(self.signer.sign_request(
            &reqsign::signing_context(),
            &mut head,
            Some(credential),
            None,
        ))?;
        head.headers.iter().map(|(name, value)| Ok((name.to_string(), value.to_str()?.to_owned()))).collect()
    }
}

impl Signer for Signing {
    fn sign(&self, request: &mut Request, stop: &StopSignal) -> Result<(), Fault> {
        let credential = self.credentials.get(&self.region, stop)?;
        request.headers = self
            .signed_headers(request, &credential)
            .map_err(|error| temporary(reqsign::error_message(&error)).at("the request cannot be signed"))?;
        // An error about the signature quotes the request's headers, which include the session token.
        request.secrets.extend(credential.session_token.iter().filter_map(|token| Secret::new(token).ok()));
        Ok(())
    }

    fn expire(&self) {
        self.credentials.forget();
    }
}
