//! Microsoft's services, as their documentation describes them, behind one sign-in.

#[cfg(feature = "microsoft-365")]
mod activity;
#[cfg(feature = "azure-monitor")]
mod monitor;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use fishweir_connectors::Secret;
use fishweir_connectors::jobs::Scheduled;
use fishweir_connectors::microsoft::App;
use fishweir_store::Outcome;
use fishweir_test_support::http::{Request, Response, Server};
use serde_json::json;

use crate::jobs::JobHarness;

const TENANT: &str = "11111111-2222-3333-4444-555555555555";
const SECRET: &str = "open~sesame&more";

/// Sees each request first. If it returns a response, the service is not asked.
type Interceptor = Box<dyn FnMut(&Request) -> Option<Response> + Send>;

struct Tenant<T> {
    data: T,
    /// How many tokens have been issued.
    tokens: u32,
    interceptor: Interceptor,
}

struct Cloud<T> {
    tenant: Arc<Mutex<Tenant<T>>>,
    login: Server,
    api: Server,
}

fn refusal(status: u16, code: &str, message: &str) -> Response {
    Response::json(status, json!({ "error": { "code": code, "message": message } }))
}

fn minutes_ago(minutes: u64) -> DateTime<Utc> {
    Utc::now().trunc_subsecs(0) - Duration::from_mins(minutes)
}

impl<T: Send + 'static> Cloud<T> {
    fn new(data: T, answer: fn(&mut T, &Request) -> Response) -> Self {
        let tenant = Arc::new(Mutex::new(Tenant { data, tokens: 0, interceptor: Box::new(|_| None) }));
        let shared = tenant.clone();
        let api = Server::start(move |request| {
            let tenant = &mut *shared.lock().unwrap();
            if !(1..=tenant.tokens).any(|it| request.header("authorization") == format!("Bearer token-{it}"))
            {
                return refusal(401, "InvalidAuthenticationToken", "The access token is invalid.");
            }
            (tenant.interceptor)(request).unwrap_or_else(|| answer(&mut tenant.data, request))
        });
        let (shared, scope) = (tenant.clone(), format!("{}/.default", api.url));
        let login = Server::start(move |request| {
            assert_eq!(
                (&*request.method, request.path()),
                ("POST", &*format!("/{TENANT}/oauth2/v2.0/token"))
            );
            let [grant, client, asked, secret] =
                ["grant_type", "client_id", "scope", "client_secret"].map(|name| request.form(name).unwrap());
            assert_eq!([&*grant, &client, &asked], ["client_credentials", "app", &scope]);
            if secret != SECRET {
                let description = format!("AADSTS7000215: Invalid client secret {secret}.\r\nTrace ID: 1");
                return Response::json(
                    401,
                    json!({ "error": "invalid_client", "error_description": description }),
                );
            }
            let tenant = &mut *shared.lock().unwrap();
            tenant.tokens += 1;
            let token = format!("token-{}", tenant.tokens);
            Response::json(200, json!({ "token_type": "Bearer", "expires_in": 3599, "access_token": token }))
        });
        Self { tenant, login, api }
    }

    fn lock(&self) -> MutexGuard<'_, Tenant<T>> {
        self.tenant.lock().unwrap()
    }

    fn app(&self, secret: &str) -> App {
        let mut app = App::new(TENANT, "app", Secret::new(secret).unwrap());
        (app.login_endpoint, app.endpoint) = (self.login.url.clone(), Some(self.api.url.clone()));
        app
    }

    /// Counts the requests whose targets contain `part`, from 1, and gives `answer` to the `chosen` ones.
    fn intercept(&self, part: &'static str, chosen: fn(u32) -> bool, answer: Response) {
        let mut count = 0;
        self.lock().interceptor = Box::new(move |request| {
            count += u32::from(request.target.contains(part));
            (request.target.contains(part) && chosen(count)).then(|| answer.clone())
        });
    }

    /// Stops a pipeline once it has delivered some events and is being kept waiting, and runs another to the end.
    fn restart_in_mid_run(&self, harness: &JobHarness, part: &'static str, source: impl Fn() -> Scheduled) {
        self.intercept(
            part,
            |count| count > 1,
            refusal(429, "TooManyRequests", "").header("retry-after", 600),
        );
        harness.restart_in_mid_run(source, || true, || self.lock().interceptor = Box::new(|_| None));
    }

    /// Throttles the first request whose target holds `part`, and calls the token of the third expired.
    fn throttle_and_expire(&self, part: &'static str, throttled: Response) {
        let mut answers = vec![Some(refusal(401, "ExpiredAuthenticationToken", "")), None, Some(throttled)];
        self.lock().interceptor =
            Box::new(move |request| answers.pop_if(|_| request.target.contains(part))?);
    }

    fn assert_one_error_for_a_wrong_secret(&self, source: impl Fn(&App) -> Scheduled) {
        let report = JobHarness::new().ingest(source(&self.app("not the secret")));
        let [notice] = &report.notices[..] else { panic!("{:?}", report.notices) };
        let cause = "the credentials were refused: HTTP 401: invalid_client: AADSTS7000215: Invalid client secret [secret].";
        assert!(notice.message.ends_with(cause), "{notice}");
        assert_eq!((self.login.requests().len(), self.api.requests().len()), (1, 0));
    }
}
