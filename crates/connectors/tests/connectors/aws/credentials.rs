use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fishweir_connectors::aws::{Aws, Inventory};
use fishweir_event::Timestamp;
use fishweir_test_support::http::{Request, Response, Server};
use serde_json::json;

use super::{Ingested, aws, ingest, without_keys, xml_error};
use crate::fixture::Fixture;

const ROLE: &str = "arn:aws:iam::123456789012:role/reader";

fn expiry(life: Duration) -> String {
    let second = Timestamp::now().as_nanos() / 1_000_000_000 + life.as_secs().cast_signed();
    Timestamp::from_nanos(second * 1_000_000_000).to_string()
}

fn granted(action: &str, key: &str, life: Duration) -> Response {
    let credentials = format!(
        "<AccessKeyId>{key:_<16}</AccessKeyId><SecretAccessKey>sesame</SecretAccessKey>\
         <SessionToken>token-{key}</SessionToken><Expiration>{}</Expiration>",
        expiry(life)
    );
    let result = format!("<{action}Result><Credentials>{credentials}</Credentials></{action}Result>");
    Response::new(200, format!("<{action}Response>{result}</{action}Response>"))
}

fn action(request: &Request) -> String {
    request.form("Action").or_else(|| request.query("Action")).unwrap_or_default()
}

/// STS, a container's agent and an instance's metadata, each with a key of its own, and an EC2 with no VPCs.
fn everything(request: &Request) -> Response {
    let hour = Duration::from_hours(1);
    let role = |key| {
        let body = json!({"Code": "Success", "AccessKeyId": key, "SecretAccessKey": "sesame", "Token": "t", "Expiration": expiry(hour)});
        Response::json(200, body)
    };
    match (request.path(), action(request).as_str()) {
        ("/container", _) => role("CONTAINER"),
        ("/latest/api/token", _) => Response::new(200, "ticket"),
        ("/latest/meta-data/iam/security-credentials/", _) => Response::new(200, "reader"),
        ("/latest/meta-data/iam/security-credentials/reader", _) => role("INSTANCE"),
        (_, action @ "AssumeRole") => granted(action, "ASSUMED", hour),
        (_, action @ "AssumeRoleWithWebIdentity") => granted(action, "WEB", hour),
        _ => Response::new(200, "<R><vpcSet/></R>"),
    }
}

fn run(aws: &Aws) -> Ingested {
    ingest(&Fixture::new(), Inventory::new(aws).unwrap().resources(&["vpcs"]).unwrap())
}

/// The key that signed each request for `wanted`.
fn keys(server: &Server, wanted: &str) -> Vec<String> {
    let key = |request: &Request| {
        request.header("authorization").split(['=', '/']).nth(1).unwrap().replace('_', "")
    };
    server.requests().iter().filter(|request| action(request) == wanted).map(key).collect()
}

#[test]
fn each_source_of_credentials_is_used_when_those_before_it_have_none() {
    let (server, folder) = (Server::start(everything), tempfile::tempdir().unwrap());
    let path = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let shared =
        path("credentials", "[default]\r\naws_access_key_id = FILE\r\naws_secret_access_key = sesame\r\n");
    let (token, container) = (path("token", "jwt"), format!("{}/container", server.url));
    let sources = [
        [("AWS_ACCESS_KEY_ID", "VARIABLE"), ("AWS_SECRET_ACCESS_KEY", "sesame")],
        [("AWS_SHARED_CREDENTIALS_FILE", &shared), ("AWS_PROFILE", "default")],
        [("AWS_WEB_IDENTITY_TOKEN_FILE", &token), ("AWS_ROLE_ARN", ROLE)],
        [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container), ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "t")],
        [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &server.url), ("AWS_EC2_METADATA_DISABLED", "false")],
    ];
    for first in 0..sources.len() {
        run(&without_keys(&server, sources[first..].as_flattened())).clean_texts();
    }
    assert_eq!(keys(&server, "DescribeVpcs"), ["VARIABLE", "FILE", "WEB", "CONTAINER", "INSTANCE"]);

    let asked = server.requests().len();
    run(&without_keys(&server, &sources[4][..1])).assert_one_error("no AWS credentials");
    assert_eq!(server.requests().len(), asked);
}

#[test]
fn a_named_profile_is_the_only_source_and_may_assume_a_role() {
    let (server, folder) = (Server::start(everything), tempfile::tempdir().unwrap());
    let config = folder.path().join("config");
    let base = "[profile base]\naws_access_key_id = BASE\naws_secret_access_key = sesame";
    fs::write(&config, format!("{base}\n[profile audit]\nrole_arn = {ROLE}\nsource_profile = base\n"))
        .unwrap();
    let variables = [
        ("AWS_ACCESS_KEY_ID", "VARIABLE"),
        ("AWS_SECRET_ACCESS_KEY", "x"),
        ("AWS_CONFIG_FILE", config.to_str().unwrap()),
    ];
    let with = |profile: &str| {
        let mut aws = without_keys(&server, &variables);
        aws.profile = Some(profile.to_owned());
        run(&aws)
    };
    with("base").clean_texts();
    with("audit").clean_texts();
    with("typo").assert_one_error("typo");
    assert_eq!(
        [keys(&server, "AssumeRole"), keys(&server, "DescribeVpcs")].concat(),
        ["BASE", "BASE", "ASSUMED"]
    );
}

#[test]
fn a_refused_web_identity_does_not_go_on_as_the_container() {
    let server = Server::start(|request| match action(request).as_str() {
        "AssumeRoleWithWebIdentity" => Response::new(
            400,
            "<ErrorResponse><Error><Code>InvalidIdentityToken</Code><Message>no</Message></Error></ErrorResponse>",
        ),
        _ => everything(request),
    });
    let (token, container) = (tempfile::NamedTempFile::new().unwrap(), format!("{}/container", server.url));
    fs::write(&token, "sesame").unwrap();
    let ingested = run(&without_keys(
        &server,
        &[
            ("AWS_WEB_IDENTITY_TOKEN_FILE", token.path().to_str().unwrap()),
            ("AWS_ROLE_ARN", ROLE),
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container),
        ],
    ));
    ingested.assert_one_error("InvalidIdentityToken");
    assert!(!ingested.notices().contains("sesame") && server.requests().len() == 1);
}

#[test]
fn a_role_is_assumed_again_before_it_expires_and_when_it_is_called_expired() {
    let grants = AtomicUsize::new(0);
    let server = Server::start(move |request| match request.header("x-amz-security-token") {
        _ if action(request) == "AssumeRole" => {
            let count = grants.fetch_add(1, SeqCst);
            granted(
                "AssumeRole",
                &format!("KEY{count}"),
                Duration::from_secs(if count == 0 { 13 } else { 3600 }),
            )
        }
        "token-KEY0" => {
            std::thread::sleep(Duration::from_millis(1500));
            Response::new(200, "<R><nextToken>2</nextToken></R>")
        }
        "token-KEY1" => xml_error(400, "RequestExpired"),
        _ => everything(request),
    });
    let mut aws = aws(&server);
    (aws.role_arn, aws.external_id) = (Some(ROLE.to_owned()), Some("acme".to_owned()));
    run(&aws).clean_texts();
    assert_eq!(keys(&server, "DescribeVpcs"), ["KEY0", "KEY1", "KEY2"]);
    let first = &server.requests()[0];
    assert_eq!(first.form("ExternalId").or(first.query("ExternalId")).unwrap(), "acme");
}

#[test]
fn wrong_credentials_give_one_error_that_holds_no_secret() {
    let server = Server::start(|request| {
        let echo = request.header("x-amz-security-token");
        Response::new(
            403,
            format!("<Error><Code>SignatureDoesNotMatch</Code><Message>{echo}</Message></Error>"),
        )
    });
    let variables =
        [("AWS_ACCESS_KEY_ID", "K"), ("AWS_SECRET_ACCESS_KEY", "sesame"), ("AWS_SESSION_TOKEN", "sesame-2")];
    let ingested = ingest(&Fixture::new(), Inventory::new(&without_keys(&server, &variables)).unwrap());
    ingested.assert_one_error("the credentials were refused: HTTP 403: SignatureDoesNotMatch");
    assert!(!ingested.notices().contains("sesame") && server.requests().len() <= 8);
}

#[test]
fn a_web_identity_goes_to_sts_and_not_to_the_endpoint_of_the_service() {
    let (service, sts) = (Server::start(everything), Server::start(everything));
    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token, "jwt").unwrap();
    let variables = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", token.path().to_str().unwrap()),
        ("AWS_ROLE_ARN", ROLE),
        ("AWS_ENDPOINT_URL_STS", &sts.url),
    ];
    let mut aws = without_keys(&service, &variables);
    aws.sts_endpoint = None;
    run(&aws).clean_texts();
    let actions = [&service, &sts].map(|server| server.requests().iter().map(action).collect::<Vec<_>>());
    assert_eq!(actions, [["DescribeVpcs"], ["AssumeRoleWithWebIdentity"]]);
}
