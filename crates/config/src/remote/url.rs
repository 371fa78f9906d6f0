//! The URL of ClickHouse, Kafka, Event Hubs or an event collector. No message quotes any part of one.

use std::collections::BTreeMap;
use std::time::Duration;

use fishweir_net::Fingerprint;
use percent_encoding::percent_decode_str;

use crate::error::Invalid;
use crate::{address, parse_duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum System {
    ClickHouse,
    Hec,
    Kafka,
    EventHubs,
}

/// What a URL is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Destination,
    Source,
    FeedStore,
}

impl System {
    fn form(self) -> &'static str {
        match self {
            Self::ClickHouse => "clickhouse://[USER@]HOST[:PORT]/[DATABASE/]TABLE",
            Self::Hec => "hec://HOST[:PORT]",
            Self::Kafka => "kafka://[USER@]HOST[:PORT][,HOST[:PORT]]/TOPIC",
            Self::EventHubs => "eventhubs://HUB",
        }
    }

    fn options(self, role: Role) -> Option<&'static [&'static str]> {
        Some(match (self, role) {
            (Self::ClickHouse, Role::Destination) => &["create", "linger", "ca", "fingerprint"],
            (Self::ClickHouse, Role::FeedStore) => &["ca", "fingerprint"],
            (Self::Hec, Role::Destination) => &["ack", "ack_timeout", "gzip", "ca", "fingerprint"],
            (Self::Kafka, Role::Destination) => &["mechanism", "ca"],
            (Self::Kafka, Role::Source) => &["group", "commit_after", "split_records", "mechanism", "ca"],
            (Self::EventHubs, Role::Destination) => &["ca"],
            (Self::EventHubs, Role::Source) => &["group", "commit_after", "split_records", "ca"],
            _ => return None,
        })
    }

    fn usual_port(self, has_tls: bool) -> u16 {
        match (self, has_tls) {
            (Self::ClickHouse, false) => 8123,
            (Self::ClickHouse, true) => 8443,
            (Self::Hec, _) => 8088,
            (_, false) => 9092,
            (_, true) => 9093,
        }
    }

    /// The cargo feature that it needs, if this build lacks that.
    pub(super) fn missing_feature(self) -> Option<&'static str> {
        match self {
            Self::ClickHouse => (!cfg!(feature = "clickhouse")).then_some("clickhouse"),
            Self::Hec => (!cfg!(feature = "hec")).then_some("hec"),
            Self::Kafka | Self::EventHubs => (!cfg!(feature = "kafka")).then_some("kafka"),
        }
    }

    pub(crate) fn is_kafka(self) -> bool {
        matches!(self, Self::Kafka | Self::EventHubs)
    }
}

/// Where a URL leads. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) system: System,
    /// Hosts and ports. Event Hubs has none, and only Kafka may have several.
    pub(super) servers: Vec<(String, u16)>,
    pub(super) path: Vec<String>,
}

pub(crate) struct Url {
    pub(crate) place: Place,
    pub(super) has_tls: bool,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    /// For Kafka, those with a dot in their name are properties of librdkafka's.
    pub(super) options: BTreeMap<String, String>,
}

fn decoded(text: &str) -> Result<String, Invalid> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains(char::is_control));
    text.map(String::from).ok_or_else(|| Invalid::new("a part of the URL is not printable UTF-8"))
}

fn server(text: &str, usual_port: u16) -> Option<(String, u16)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (text, usual_port),
    };
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').filter(|it| it.parse::<std::net::Ipv6Addr>().is_ok())?,
        None => Some(host).filter(|it| it.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)))?,
    };
    (!host.is_empty()).then(|| (host.to_ascii_lowercase(), port))
}

impl Url {
    /// Gives `None` if `text` names no system that can have this role.
    pub(crate) fn parse(text: &str, role: Role) -> Option<Result<Self, Invalid>> {
        let scheme = address::scheme(text)?;
        let (plain, has_tls) = scheme.strip_suffix("+tls").map_or((&*scheme, false), |plain| (plain, true));
        let system = match plain {
            "clickhouse" => System::ClickHouse,
            "hec" => System::Hec,
            "kafka" => System::Kafka,
            "eventhubs" => System::EventHubs,
            _ => return None,
        };
        let (known, rest) = (system.options(role)?, text.trim().split_once("://")?.1);
        Some(Self::take_apart(system, has_tls || system == System::EventHubs, known, rest))
    }

    fn take_apart(system: System, has_tls: bool, known: &[&str], rest: &str) -> Result<Self, Invalid> {
        let malformed = || Invalid::new(format!("expected {}", system.form()));
        // Read in any other way, a piece of such a password would be shown as the host.
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if credentials.contains(['/', '?']) {
            return Err(Invalid::new(
                "write / as %2F and ? as %3F in a password, and @ as %40 after the host",
            ));
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, path) =
            if system == System::EventHubs { ("", rest) } else { rest.split_once('/').unwrap_or((rest, "")) };
        let servers = servers.split_terminator(',').map(|it| server(it.trim(), system.usual_port(has_tls)));
        let servers = servers.collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
        let mut path = path.split_terminator('/').map(decoded).collect::<Result<Vec<_>, _>>()?;
        let fits = match system {
            System::ClickHouse => servers.len() == 1 && (1..=2).contains(&path.len()),
            // As it is copied from Splunk's own pages.
            System::Hec => servers.len() == 1 && path.drain(..).zip(HEC_PATH).all(|(it, usual)| it == usual),
            System::Kafka => !servers.is_empty() && path.len() == 1,
            System::EventHubs => credentials.is_empty() && path.len() <= 1 && !rest.contains(['=', ';']),
        };
        if !fits || path.iter().any(String::is_empty) {
            return Err(malformed());
        }

        let mut options = BTreeMap::new();
        for option in query.split_terminator('&') {
            let (key, value) = option.split_once('=').unwrap_or((option, "true"));
            let key = decoded(key)?.to_ascii_lowercase();
            if !(known.contains(&&*key) || system.is_kafka() && key.contains('.')) {
                return Err(Invalid::new(format!(
                    "an option is unknown; here there are {}",
                    known.join(", ")
                )));
            }
            options.insert(key, decoded(value)?);
        }
        let given = |text| decoded(text).map(|text| Some(text).filter(|text| !text.is_empty()));
        let place = Place { system, servers, path };
        let url = Self { place, has_tls, user: given(user)?, password: given(password)?, options };
        ["create", "ack", "gzip", "split_records"]
            .into_iter()
            .try_for_each(|key| url.switch(key).map(drop))?;
        ["linger", "ack_timeout"].into_iter().try_for_each(|key| url.duration(key).map(drop))?;
        url.fingerprints()?;
        Ok(url)
    }

    pub(super) fn fingerprints(&self) -> Result<Option<Vec<Fingerprint>>, Invalid> {
        let read = |value: &String| value.split(',').map(str::parse).collect::<Result<_, _>>();
        let read = self.options.get("fingerprint").map(read).transpose();
        read.map_err(|error| Invalid::new(format!("the option fingerprint: {error}")))
    }

    pub(super) fn switch(&self, key: &str) -> Result<Option<bool>, Invalid> {
        let read = |value: &String| match &*value.to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(Invalid::new(format!("the option {key} is true or false"))),
        };
        self.options.get(key).map(read).transpose()
    }

    pub(super) fn duration(&self, key: &str) -> Result<Option<Duration>, Invalid> {
        let read = |value: &String| match parse_duration(value) {
            Ok(duration) if duration <= Duration::from_hours(1) => Ok(duration),
            Ok(_) => Err(Invalid::new(format!("the option {key} is at most 1h"))),
            Err(error) => Err(Invalid::new(format!("the option {key}: {error}"))),
        };
        self.options.get(key).map(read).transpose()
    }
}

const HEC_PATH: [&str; 5] = ["services", "collector", "event", "1.0", ""];

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Url, Invalid> {
        Url::parse(text, Role::Destination).unwrap()
    }

    #[test]
    fn a_url_is_read_as_people_type_it() {
        let url =
            parse(" ClickHouse+TLS://ann:p%2Fa@ss@DB.example/logs/web%20events/?Create&linger=5s ").unwrap();
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("ann"), Some("p/a@ss")));
        assert_eq!(url.place.servers, [("db.example".to_owned(), 8443)]);
        assert_eq!(url.place.path, ["logs", "web events"]);
        assert_eq!(url.switch("create").unwrap(), Some(true));
        let brokers = parse("kafka://[::1], b:19092/t?linger.ms=9").unwrap().place.servers;
        assert_eq!(brokers, [("::1".to_owned(), 9092), ("b".to_owned(), 19092)]);
        assert_eq!(
            parse("hec://h/services/collector/event").unwrap().place,
            parse("hec://h:8088").unwrap().place
        );
    }

    #[test]
    fn a_mistake_is_named_and_no_part_of_the_url_is_quoted() {
        for (text, words) in [
            ("clickhouse://u:sesame@h", "TABLE"),
            ("clickhouse://u:sesame/t", "TABLE"),
            ("clickhouse://u:1/sesame@h/t", "%2F"),
            ("clickhouse://h/t?password=sesame", "create, linger"),
            ("clickhouse://h/t?create=sesame", "true or false"),
            ("hec://h/sesame", "hec://HOST"),
            ("hec+tls://h?fingerprint=sesame", "64 hex digits"),
            ("hec://h?ack_timeout=5", "unit"),
            ("kafka://h/t?group=sesame", "mechanism"),
            ("eventhubs://Endpoint=sb:sesame;Key=1", "eventhubs://HUB"),
        ] {
            let cause = parse(text).err().unwrap().cause;
            assert!(cause.contains(words) && !cause.contains("sesame"), "{text}: {cause}");
        }
    }
}
