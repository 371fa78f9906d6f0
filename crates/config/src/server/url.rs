//! The URL of a server. No message quotes any part of one, because any part may be a misplaced secret.

use std::collections::BTreeMap;
use std::time::Duration;

use fishweir_conditions::Template;
use fishweir_net::Fingerprint;
use percent_encoding::percent_decode_str;

use crate::error::{Invalid, Result};
use crate::{address, parse_duration, values};

/// What the URLs of one scheme look like.
pub(super) struct Syntax {
    /// The form that an error shows.
    pub(super) form: &'static str,
    /// The default ports without and with TLS. With none, the URL has no host, what follows `://` is its path,
    /// and TLS is always on.
    pub(super) ports: Option<(u16, u16)>,
    /// Checks the hosts and the path. It may also rewrite them, so that equal locations compare equal.
    pub(super) accepts: fn(&mut Location) -> bool,
    /// Whether an option with a dot in its name is passed on to the client library unchecked.
    pub(super) has_properties: bool,
    /// Whether its path may be a template.
    pub(super) takes_template: bool,
}

#[derive(Clone, Copy)]
pub(super) enum OptionType {
    Text,
    Switch,
    /// At most an hour.
    Duration,
    Fingerprints,
    /// A whole number from 1.
    Count {
        max: usize,
    },
    Size {
        min_kib: usize,
        max_kib: usize,
    },
}

/// The names and types of the options that may follow `?`.
pub(super) type Options = [(&'static str, OptionType)];

/// Where a URL leads. It holds no secret.
#[derive(Debug, PartialEq)]
pub(crate) struct Location {
    /// The form of its [`Syntax`], which tells schemes apart.
    form: &'static str,
    pub(super) hosts: Vec<(String, u16)>,
    pub(super) path: Vec<String>,
}

#[allow(dead_code, reason = "a build may have no connector that logs in")]
pub(super) struct Url {
    pub(super) location: Location,
    pub(super) has_tls: bool,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) options: BTreeMap<String, String>,
}

impl Url {
    pub(super) fn parse(text: &str, syntax: &Syntax, known: &Options) -> Result<Self> {
        let malformed = || Invalid::new(format!("expected {}", syntax.form));
        let (rest, has_tls) = (address::after_scheme(text), address::has_tls(text) || syntax.ports.is_none());
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // If such a password were accepted, a piece of it could be taken for the host and shown.
        if credentials.contains(['/', '?']) {
            return Err(Invalid::new(
                "write / as %2F and ? as %3F in a password, and @ as %40 after the host",
            ));
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        if !syntax.takes_template && rest.contains(['{', '}']) {
            return Err(no_template());
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = match syntax.ports {
            Some((plain_port, tls_port)) => {
                let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
                let port = if has_tls { tls_port } else { plain_port };
                let hosts = hosts.split_terminator(',').map(|it| host(it.trim(), port));
                (hosts.collect::<Option<_>>().ok_or_else(malformed)?, path)
            }
            // These characters mean that a connection string, with its key, was pasted in.
            None if !credentials.is_empty() || rest.contains(['=', ';']) => return Err(malformed()),
            None => (Vec::new(), rest),
        };
        let path = match path.parse::<Template>() {
            Err(error) if syntax.takes_template => return Err(Invalid::new(error)),
            Err(_) => return Err(no_template()),
            // Its percent signs are time codes.
            Ok(template) if template.literal().is_none() => vec![path.trim_end_matches('/').to_owned()],
            Ok(_) => path.split_terminator('/').map(decoded).collect::<Result<_, _>>()?,
        };
        let mut location = Location { form: syntax.form, hosts, path };
        if !(syntax.accepts)(&mut location) || location.path.iter().any(String::is_empty) {
            return Err(malformed());
        }
        let given = |text| decoded(text).map(|text| Some(text).filter(|text| !text.is_empty()));
        let options = parse_options(query, syntax, known)?;
        Ok(Self { location, has_tls, user: given(user)?, password: given(password)?, options })
    }
}

#[allow(dead_code, reason = "a build may have no connector that reads these")]
impl Url {
    pub(super) fn switch(&self, key: &str) -> Option<bool> {
        switch(self.options.get(key)?)
    }

    pub(super) fn duration(&self, key: &str) -> Option<Duration> {
        parse_duration(self.options.get(key)?).ok()
    }

    pub(super) fn count(&self, key: &str) -> Option<usize> {
        self.options.get(key)?.parse().ok()
    }

    pub(super) fn size(&self, key: &str) -> Option<usize> {
        self.options.get(key)?.parse().ok().map(values::size)
    }

    pub(super) fn fingerprints(&self) -> Option<Vec<Fingerprint>> {
        self.options.get("fingerprint")?.split(',').map(|it| it.parse().ok()).collect()
    }
}

fn no_template() -> Invalid {
    Invalid::new(
        "this part of the URL takes no template such as {host} or %Y. \
         Give each target a destination with a `where`, or write a brace itself as %7B or %7D",
    )
}

fn parse_options(query: &str, syntax: &Syntax, known: &Options) -> Result<BTreeMap<String, String>> {
    let mut options = BTreeMap::new();
    for option in query.split_terminator('&') {
        let (key, value) = option.split_once('=').unwrap_or((option, "true"));
        let (key, names) = (decoded(key)?.to_ascii_lowercase(), Vec::from_iter(known.iter().map(|it| it.0)));
        if !(names.contains(&&*key) || syntax.has_properties && key.contains('.')) {
            return Err(Invalid::new(format!("an option is unknown; here there are {}", names.join(", "))));
        }
        options.insert(key, decoded(value)?);
    }
    for (key, kind) in known {
        if let Some(problem) = options.get(*key).and_then(|value| kind.problem_with(value)) {
            return Err(Invalid::new(format!("the option {key}{problem}")));
        }
    }
    Ok(options)
}

impl OptionType {
    /// The end of a sentence that begins with the option's name.
    fn problem_with(self, value: &str) -> Option<String> {
        match self {
            Self::Text => None,
            Self::Switch => switch(value).is_none().then(|| " is true or false".to_owned()),
            Self::Duration => match parse_duration(value) {
                Ok(duration) => (duration > Duration::from_hours(1)).then(|| " is at most 1h".to_owned()),
                Err(error) => Some(format!(": {error}")),
            },
            Self::Count { max } => {
                let is_valid = value.parse().is_ok_and(|count| (1..=max).contains(&count));
                (!is_valid).then(|| format!(" is a number from 1 to {max}"))
            }
            Self::Size { min_kib, max_kib } => {
                let is_valid = |size| (min_kib << 10..=max_kib << 10).contains(&values::size(size));
                let problem = || format!(" is a size from {min_kib}KiB to {}MiB", max_kib >> 10);
                (!value.parse().is_ok_and(is_valid)).then(problem)
            }
            Self::Fingerprints => value
                .split(',')
                .find_map(|it| it.parse::<Fingerprint>().err())
                .map(|error| format!(": {error}")),
        }
    }
}

fn switch(value: &str) -> Option<bool> {
    match &*value.to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn decoded(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains(char::is_control));
    text.map(String::from).ok_or_else(|| Invalid::new("a part of the URL is not printable UTF-8"))
}

/// The host, in lower case and without brackets, and the port.
fn host(text: &str, default_port: u16) -> Option<(String, u16)> {
    let (host, port) = address::host_and_port(text).ok()?;
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').filter(|it| it.parse::<std::net::Ipv6Addr>().is_ok())?,
        None => Some(host).filter(|it| it.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)))?,
    };
    (!host.is_empty()).then(|| (host.to_ascii_lowercase(), port.unwrap_or(default_port)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DestinationConfig;
    use crate::server::{clickhouse, hec, kafka};

    fn parse(text: &str, syntax: &Syntax) -> Url {
        Url::parse(text, syntax, &[("create", OptionType::Switch), ("linger", OptionType::Duration)]).unwrap()
    }

    #[test]
    fn a_url_is_read_as_people_type_it() {
        let url = parse(
            " ClickHouse+TLS://ann:p%2Fa@ss@DB.example/logs/web%20events/?Create&linger=5s ",
            &clickhouse::SYNTAX,
        );
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("ann"), Some("p/a@ss")));
        assert_eq!(url.location.hosts, [("db.example".to_owned(), 8443)]);
        assert_eq!(url.location.path, ["logs", "web events"]);
        assert_eq!(url.switch("create"), Some(true));
        let brokers = parse("kafka://[::1], b:19092/t?linger.ms=9", &kafka::KAFKA).location.hosts;
        assert_eq!(brokers, [("::1".to_owned(), 9092), ("b".to_owned(), 19092)]);
        assert_eq!(
            parse("hec://h/services/collector/event", &hec::SYNTAX).location,
            parse("hec://h:8088", &hec::SYNTAX).location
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
            ("clickhouse://u:{sesame}@h/logs_{host}", "takes no template"),
            ("clickhouse://h/sesame_%Y", "takes no template"),
            ("hec://{sesame}:8088", "takes no template"),
            ("kafka://h/{{ sesame }}", "write a value as {host}"),
            ("kafka://h/sesame-%Y", "{time:%Y-%m-%d}"),
            ("hec://h/sesame", "hec://HOST"),
            ("hec+tls://h?fingerprint=sesame", "64 hex digits"),
            ("hec://h?ack_timeout=5", "unit"),
            ("kafka://h/t?group=sesame", "mechanism"),
            ("eventhubs://Endpoint=sb:sesame;Key=1", "eventhubs://HUB"),
        ] {
            let cause = DestinationConfig::new(text, Default::default()).unwrap_err().to_string();
            assert!(cause.contains(words) && !cause.contains("sesame"), "{text}: {cause}");
        }
    }
}
