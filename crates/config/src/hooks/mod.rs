//! The `[[feed_hook]]`s, which receive alerts.

mod alertmanager;
mod program;
mod webhook;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_engine::{Alert, AlertFilter, Builder, Topic};
use fishweir_entities::{Priority, State};
use fishweir_event::{Fault, StreamId};
use fishweir_net::SecretSource;
use serde::{Deserialize, Serialize};

use crate::document::Value;
use crate::error::{Invalid, Result, ensure};
use crate::values::{self, TextOr};
use alertmanager::Alertmanager;
use program::Program;
use webhook::Webhook;

/// A pipeline has 8 seconds to stop, and a call that has begun must end within them.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A webhook, a command or an Alertmanager that receives alerts. It has either a `url` or a `command`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FeedHookConfig {
    /// Where to post, or where that is kept. Only its host is ever shown.
    url: Option<TextOr<SecretSource>>,
    /// Where a bearer token for it is kept.
    pub token: Option<SecretSource>,
    /// A program and its arguments. It reads the alert from standard input, and no shell is involved.
    #[serde(deserialize_with = "values::list")]
    pub command: Vec<String>,
    /// The longest that one call may take: 5 seconds by default, which is also the most.
    #[serde(deserialize_with = "values::duration")]
    pub timeout: Option<Duration>,
    format: Format,
    /// Added to each of Alertmanager's alerts.
    labels: BTreeMap<String, String>,
    priority: Option<Priority>,
    #[serde(deserialize_with = "values::list")]
    states: Vec<State>,
    #[serde(deserialize_with = "values::list")]
    topics: Vec<Topic>,
    /// Where the command runs.
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Alertmanager,
}

/// It leaves out the URL and the arguments, which may hold secrets.
impl fmt::Debug for FeedHookConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedHookConfig").field("program", &self.command.first()).finish_non_exhaustive()
    }
}

impl FeedHookConfig {
    pub(crate) fn read(table: Value<'_>, folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.to_owned(), ..Self::deserialize(table)? })
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.url.is_some() != self.command.is_empty() {
            return Err(Invalid::new("give exactly one of url and command"));
        }
        if self.timeout.is_some_and(|timeout| timeout.is_zero() || timeout > TIMEOUT) {
            return Err(Invalid::new("it must be over zero and at most 5s").key("timeout"));
        }
        if self.format == Format::Alertmanager {
            ensure(self.url.is_some(), "format", "it goes with a URL")?;
            let can_fire = self.states.iter().all(|state| *state > State::Green);
            ensure(
                can_fire,
                "states",
                "only red and orange fire, and Alertmanager always hears of their end",
            )?;
            alertmanager::check_labels(&self.labels).map_err(|invalid| invalid.key("labels"))?;
        } else {
            ensure(self.labels.is_empty(), "labels", "they go with format = \"alertmanager\"")?;
        }
        match (&self.url, &self.command[..]) {
            (Some(TextOr::Text(url)), _) => {
                webhook::parse_url(url).map(drop).map_err(|invalid| invalid.key("url"))
            }
            (_, [_, ..]) if self.token.is_some() => Err(Invalid::new("it goes with a URL").key("token")),
            (_, [only]) if only.contains(' ') && !values::resolve(&self.folder, Path::new(only)).exists() => {
                let message = "no shell splits this: write a list, such as [\"logger\", \"-t\", \"feeds\"]";
                Err(Invalid::new(message).key("command"))
            }
            _ => Ok(()),
        }
    }

    /// The environment is read only now, so that commands which start no pipeline need no secrets.
    pub(crate) fn build(&self, builder: Builder) -> Result<Builder> {
        let (timeout, filter) = (self.timeout.unwrap_or(TIMEOUT), self.filter());
        if let Some((program, arguments)) = self.command.split_first() {
            return Ok(
                builder.on_alert(filter, Program::new(self.id(), program, arguments, &self.folder, timeout))
            );
        }
        let read = |key, source: &SecretSource| {
            values::resolve_secret(&self.folder, source.clone())
                .read()
                .map(|it| it.expose().to_owned())
                .map_err(|error| Invalid::new(format!("a feed hook's {key}: {error}")))
        };
        let url = match &self.url {
            Some(TextOr::Table(source)) => read("url", source)?,
            Some(TextOr::Text(url)) => url.clone(),
            None => String::new(),
        };
        let token = self.token.as_ref().map(|source| read("token", source)).transpose()?;
        let url = webhook::parse_url(&url).map_err(|it| Invalid::new(format!("a feed hook's url: {it}")))?;
        let webhook = |url| Webhook::new(self.id(), url, token, timeout);
        Ok(match self.format {
            Format::Json => builder.on_alert(filter, webhook(url)),
            Format::Alertmanager => builder
                .on_firing(filter, Alertmanager::new(webhook(alertmanager::api_url(url)), &self.labels)),
        })
    }

    fn filter(&self) -> AlertFilter {
        let filter = self.priority.into_iter().fold(AlertFilter::new(), AlertFilter::priority);
        let filter = self.states.iter().copied().fold(filter, AlertFilter::state);
        self.topics.iter().copied().fold(filter, AlertFilter::topic)
    }

    /// A hash of where it sends, so that its waiting alerts stay its own when hooks are added or moved. For a
    /// secret URL that is where the secret is kept, so the URL can be replaced.
    fn id(&self) -> String {
        let target = match &self.url {
            Some(TextOr::Text(url)) => url.clone(),
            Some(TextOr::Table(SecretSource::Env(name))) => name.clone(),
            Some(TextOr::Table(SecretSource::File(path))) => path.display().to_string(),
            _ => self.command.join("\0"),
        };
        StreamId::from_name(&target).to_string()
    }
}

/// What a webhook or a command receives: one line of JSON.
fn payload(alert: &Alert) -> Result<Vec<u8>, Fault> {
    #[derive(Serialize)]
    struct Payload<'a> {
        text: String,
        topic: Topic,
        #[serde(flatten)]
        alert: &'a Alert,
    }

    let mut line = serde_json::to_vec(&Payload { text: chat_text(alert), topic: alert.topic(), alert })?;
    line.push(b'\n');
    Ok(line)
}

/// Chat services take angle brackets for links and mentions.
fn chat_text(alert: &Alert) -> String {
    alert.to_string().replace('<', r"\u{3c}")
}
