//! `[feeds]`, and the keys that go with it.

use fishweir_conditions::Name;
use fishweir_engine::Builder;
use fishweir_entities::{Monitor, TenantSettings, Time};

use crate::Config;
use crate::error::{Invalid, Result, check_each};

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
    builder = config.feed_hooks.iter().try_fold(builder, |builder, hook| hook.build(builder))?;
    if config.monitor_feeds == Some(false) {
        return Ok(builder.without_feeds());
    }
    let mut tenants = config.feeds.clone();
    if let Some(store) = &config.feed_store {
        builder = store.build(builder)?;
        tenants.resize_with(tenants.len().max(1), TenantSettings::default);
        tenants.iter_mut().for_each(|tenant| tenant.searches = true);
    }
    builder = config.handler_event_retention.into_iter().fold(builder, Builder::handler_event_retention);
    Ok(tenants.into_iter().fold(builder, Builder::feeds))
}
