//! The `[governor]`, `[queue]`, `[retention]` and `[transfer_cache]` sections, and the keys of a source or a
//! destination that go with them.

use std::time::Duration;

use fishweir_engine::Builder;
use fishweir_governor::{Bytes, Retention, SettingError};
use serde::Deserialize;

use crate::error::Invalid;
use crate::{Config, DestinationConfig, values};

/// Reads the age as every other duration is read, since a wrong guess at its unit deletes events.
#[derive(Deserialize)]
#[serde(remote = "Retention", deny_unknown_fields, expecting = "a table")]
pub(crate) struct RetentionKeys {
    #[serde(default, deserialize_with = "values::duration")]
    max_age: Option<Duration>,
    max_size: Option<Bytes>,
}

/// A message that starts with the name of one of `keys` is placed at that key, and any other at `section`.
fn within(
    section: &'static str,
    keys: &[&'static str],
    result: Result<(), SettingError>,
) -> Result<(), Invalid> {
    result.map_err(|error| {
        let key = keys.iter().find(|key| error.to_string().split(' ').take(5).any(|word| word == **key));
        key.into_iter().fold(Invalid::new(error), |invalid, key| invalid.key(key)).key(section)
    })
}

pub(crate) fn check(config: &Config) -> Result<(), Invalid> {
    let keys = ["window", "events_threshold", "release_windows", "release_percent"];
    within("governor", &keys, config.governor.validate())?;
    within("queue", &["limit", "reserve"], config.queue.validate())?;
    within("retention", &[], config.retention.validate())?;
    let keys = ["limit", "resume_percent"];
    within("transfer_cache", &keys, config.transfer_cache.validate())?;
    for (index, source) in config.sources.iter().enumerate() {
        if source.name.is_none() && (source.limit.is_some() || source.action.is_some()) {
            return Err(Invalid::new("a source with a limit or an action needs a name").item("source", index));
        }
    }
    for (index, destination) in config.destinations.iter().enumerate() {
        let Some(settings) = destination.transfer_cache else { continue };
        let here = |invalid: Invalid| invalid.item("destination", index);
        if destination.is_store() {
            return Err(here(
                Invalid::new("the store has none: its limit is in [queue]").key("transfer_cache"),
            ));
        }
        within("transfer_cache", &keys, settings.validate()).map_err(here)?;
    }
    Ok(())
}

pub(crate) fn add_to(config: &Config, builder: Builder) -> Builder {
    let builder = builder.governor(config.governor).queue(config.queue);
    builder.retention(config.retention).transfer_cache(config.transfer_cache)
}

/// Gives `destination`, which is the last that was added to `builder`, its own limit if it has one.
pub(crate) fn add_own_limit(destination: &DestinationConfig, builder: Builder) -> Builder {
    let name = builder.sink_names().last().map(str::to_owned);
    match name.zip(destination.transfer_cache) {
        Some((name, settings)) => builder.transfer_cache_of(name, settings),
        None => builder,
    }
}
