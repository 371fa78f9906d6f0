//! `[feeds]`, and the `[[feed_hook]]`s that receive changes of state.

mod program;
mod webhook;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_conditions::Name;
use fishweir_engine::Builder;
use fishweir_entities::{Change, Monitor, TenantSettings, Time};
use fishweir_event::Fault;
use fishweir_net::SecretSource;
use serde::{Deserialize, Serialize};

use crate::document::Value;
use crate::error::{Invalid, Result, check_each};
use crate::values::TextOr;
use crate::{Config, values};
use program::Program;
use webhook::Webhook;

/// A pipeline has 8 seconds to stop, and a call that has begun must end within them.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A webhook or a command that receives each change of a feed's state, as JSON. It has either a `url`
/// or a `command`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FeedHookConfig {
    /// Where to post, or where that is kept. Only its host is ever shown.
    url: Option<TextOr<SecretSource>>,
    /// Where a bearer token for it is kept.
    pub token: Option<SecretSource>,
    /// A program and its arguments. It reads the change from standard input, and no shell is involved.
    #[serde(deserialize_with = "values::list")]
    pub command: Vec<String>,
    /// The longest that one call may take: 5 seconds by default, which is also the most.
    #[serde(deserialize_with = "values::duration")]
    pub timeout: Option<Duration>,
    /// Where the command runs.
    #[serde(skip)]
    folder: PathBuf,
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

    fn check(&self) -> Result<()> {
        if self.url.is_some() != self.command.is_empty() {
            return Err(Invalid::new("give exactly one of url and command"));
        }
        if self.timeout.is_some_and(|timeout| timeout.is_zero() || timeout > TIMEOUT) {
            return Err(Invalid::new("it must be over zero and at most 5s").key("timeout"));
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
    fn build(&self, builder: Builder) -> Result<Builder> {
        let timeout = self.timeout.unwrap_or(TIMEOUT);
        if let Some((program, arguments)) = self.command.split_first() {
            return Ok(builder.on_feed_change(Program::new(program, arguments, &self.folder, timeout)));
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
        Ok(builder.on_feed_change(Webhook::new(url, token, timeout)))
    }
}

pub(crate) fn check(config: &Config) -> Result<()> {
    check_each("feeds", &config.feeds, |tenant, earlier| {
        if earlier.iter().any(|other| other.name == tenant.name) {
            return Err(Invalid::new("another tenant has the same name; give each [[feeds]] its own"));
        }
        for field in &tenant.by_field {
            field.parse::<Name>().map_err(|error| Invalid::new(error).key("by_field"))?;
        }
        Monitor::new(vec![tenant.clone()], [], Time::default()).map(drop).map_err(Invalid::new)
    })?;
    if let Some(store) = &config.feed_store {
        store.check().map_err(|invalid| invalid.key("feed_store"))?;
    }
    check_each("feed_hook", &config.feed_hooks, |hook, _| hook.check())
}

pub(crate) fn build(config: &Config, mut builder: Builder) -> Result<Builder> {
    if config.monitor_feeds == Some(false) {
        return Ok(builder.without_feeds());
    }
    let mut tenants = config.feeds.clone();
    if let Some(store) = &config.feed_store {
        builder = store.build(builder)?;
        tenants.resize_with(tenants.len().max(1), TenantSettings::default);
        tenants.iter_mut().for_each(|tenant| tenant.searches = true);
    }
    let builder = tenants.into_iter().fold(builder, Builder::feeds);
    config.feed_hooks.iter().try_fold(builder, |builder, hook| hook.build(builder))
}

/// What a hook receives: one line of JSON.
fn payload(change: &Change) -> Result<Vec<u8>, Fault> {
    #[derive(Serialize)]
    struct Payload<'a> {
        text: String,
        #[serde(flatten)]
        change: &'a Change,
    }

    // Chat services show `text`, and take angle brackets in it for links and mentions.
    let text = change.to_string().replace('<', r"\u{3c}");
    let mut line = serde_json::to_vec(&Payload { text, change })?;
    line.push(b'\n');
    Ok(line)
}
