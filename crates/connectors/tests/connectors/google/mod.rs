mod monitoring;
mod pubsub;

use std::sync::atomic::{AtomicUsize, Ordering};

use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use fishweir_connectors::google::Google;
use fishweir_test_support::http::{Response, Server};
use serde_json::{Value, json};

use crate::fixture::Fixture;

/// A key made for these tests, which no real account accepts.
const KEY: &[u8] = include_bytes!("dummy-key.der");
const ACCOUNT: &str = "reader@example.invalid";

fn emulated(service: &Server) -> Google {
    let mut google = Google::default();
    google.endpoint = Some(service.url.clone());
    google
}

/// Grants `token-1`, `token-2` and so on, for assertions that `ACCOUNT` has signed for `scope`.
fn token_endpoint(scope: &'static str) -> Server {
    let granted = AtomicUsize::new(0);
    Server::start(move |request| {
        let (assertion, decode) =
            (request.form("assertion").unwrap(), |part| URL_SAFE_NO_PAD.decode(part).unwrap());
        let ((signed, signature), key) =
            (assertion.rsplit_once('.').unwrap(), RsaKeyPair::from_pkcs8(KEY).unwrap());
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key());
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        if key.verify(signed.as_bytes(), &decode(signature)).is_err()
            || claims["iss"] != ACCOUNT
            || claims["scope"] != scope
        {
            return Response::json(400, json!({ "error": "invalid_grant" }));
        }
        let token = format!("token-{}", granted.fetch_add(1, Ordering::SeqCst) + 1);
        Response::json(200, json!({ "access_token": token, "expires_in": 3600, "token_type": "Bearer" }))
    })
}

/// Settings with a key file that has a byte-order mark and CRLF, as a Windows editor saves it.
fn signed_in(fixture: &Fixture, service: &Server, tokens: &Server, account: &str) -> Google {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", STANDARD.encode(KEY));
    let file = json!({ "type": "service_account", "client_email": account, "private_key": key, "token_uri": tokens.url });
    let mut google = emulated(service);
    let path = google.credentials.insert(fixture.0.path().join("key.json"));
    std::fs::write(path, format!("\u{feff}{file:#}").replace('\n', "\r\n")).unwrap();
    google
}
