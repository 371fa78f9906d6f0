//! The `[governor]`, `[queue]`, `[retention]` and `[transfer_cache]` sections.

use std::time::Duration;

use fishweir_governor::{Bytes, GovernorSettings, QueueSettings, Retention, TransferSettings};
use serde::Deserialize;

use crate::error::{Invalid, Result};
use crate::{Config, values};

/// Reads the age as every other duration is read, since a wrong guess at its unit deletes events.
#[derive(Deserialize)]
#[serde(remote = "Retention", deny_unknown_fields, expecting = "a table")]
pub(crate) struct RetentionKeys {
    #[serde(default, deserialize_with = "values::duration")]
    max_age: Option<Duration>,
    max_size: Option<Bytes>,
}

/// Validates each listed key alone among the defaults, so that an error has that key's line, and then the whole.
macro_rules! validate {
    ($type:ident, $settings:expr, $($key:ident),+) => {
        Ok(())
            $(.and_then(|()| {
                let alone = $type { $key: $settings.$key, ..$type::default() };
                alone.validate().map_err(|error| Invalid::new(error).key(stringify!($key)))
            }))+
            .and_then(|()| $settings.validate().map_err(Invalid::new))
    };
}

pub(crate) fn check(config: &Config) -> Result<()> {
    validate!(GovernorSettings, config.governor, window, events_threshold, release_windows, release_percent)
        .map_err(|invalid| invalid.key("governor"))?;
    validate!(QueueSettings, config.queue, limit, reserve).map_err(|invalid| invalid.key("queue"))?;
    config.retention.validate().map_err(|error| Invalid::new(error).key("retention"))?;
    check_transfer_cache(config.transfer_cache)
}

pub(crate) fn check_transfer_cache(settings: TransferSettings) -> Result<()> {
    validate!(TransferSettings, settings, limit, resume_percent)
        .map_err(|invalid| invalid.key("transfer_cache"))
}
