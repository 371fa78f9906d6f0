//! Which key applies to which kind of source.
//!
//! A key that does not apply to its source is refused. A flag goes to each source that it applies to, and is
//! refused only if there is none.

use std::collections::BTreeMap;

use fishweir_receivers::Protocol;

use super::{SourceConfig, is_stdin};
use crate::cloud::Manner;
use crate::error::Invalid;
use crate::receiver::Listen;
use crate::{ConfigError, SshConfig};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Files,
    Ssh,
    Stdin,
    Receiver(Protocol),
    Topic,
    Cloud(Manner),
}

/// The kinds of source that some keys apply to, and words for them.
struct Scope {
    has: fn(Kind) -> bool,
    words: &'static str,
}

const ALL: Scope = Scope { has: |_| true, words: "a source" };
const FILES: Scope = Scope { has: |kind| matches!(kind, Kind::Files | Kind::Ssh), words: "files" };
const SSH: Scope = Scope { has: |kind| kind == Kind::Ssh, words: "an ssh:// URL, or paths on ssh.nodes" };
const LINES: Scope = Scope {
    has: |kind| match kind {
        Kind::Receiver(protocol) => matches!(protocol, Protocol::Hec | Protocol::Forwarder),
        _ => matches!(kind, Kind::Files | Kind::Ssh | Kind::Stdin | Kind::Cloud(Manner::Objects)),
    },
    words: "a source that breaks text into lines",
};
const ENCODED: Scope = Scope {
    has: |kind| {
        (LINES.has)(kind) || matches!(kind, Kind::Receiver(Protocol::SyslogTcp | Protocol::SyslogUdp))
    },
    words: "syslog, or a source that breaks text into lines",
};
const SPLITS: Scope = Scope {
    has: |kind| (LINES.has)(kind) || matches!(kind, Kind::Receiver(_)),
    words: "a source that splits long events",
};
const TIMES: Scope = Scope {
    has: |kind| {
        !matches!(kind, Kind::Cloud(Manner::Windows | Manner::Snapshots) | Kind::Receiver(Protocol::Ingest))
    },
    words: "a source that finds times in text",
};
const TLS: Scope = Scope {
    has: |kind| matches!(kind, Kind::Receiver(_) | Kind::Topic | Kind::Cloud(_)),
    words: "a receiver, a topic or a cloud source",
};
const CONNECTIONS: Scope = Scope {
    has: |kind| matches!(kind, Kind::Receiver(protocol) if protocol != Protocol::SyslogUdp),
    words: "a source that listens on TCP",
};
const TOKENS: Scope = Scope {
    has: |kind| (REQUESTS.has)(kind) || kind == Kind::Receiver(Protocol::Forwarder),
    words: "hec://, ingest:// and s2s://",
};
const REQUESTS: Scope = Scope {
    has: |kind| matches!(kind, Kind::Receiver(protocol) if protocol.needs_token()),
    words: "hec:// and ingest://",
};
const TOPICS: Scope = Scope { has: |kind| kind == Kind::Topic, words: "kafka:// and eventhubs://" };
const JOBS: Scope = Scope {
    has: |kind| matches!(kind, Kind::Cloud(manner) if manner != Manner::Stream),
    words: "a scheduled source",
};
const WINDOWS: Scope =
    Scope { has: |kind| kind == Kind::Cloud(Manner::Windows), words: "a job that reads by time" };

/// The value of a key.
pub(crate) trait Setting {
    fn is_set(&self) -> bool;

    /// A single value replaces its own, and a list adds to it.
    fn overlay(&mut self, flag: &Self);
}

impl<T: Clone> Setting for Option<T> {
    fn is_set(&self) -> bool {
        self.is_some()
    }

    fn overlay(&mut self, flag: &Self) {
        *self = flag.clone().or(self.take());
    }
}

impl Setting for bool {
    fn is_set(&self) -> bool {
        *self
    }

    fn overlay(&mut self, flag: &Self) {
        *self |= flag;
    }
}

impl<T: Clone> Setting for Vec<T> {
    fn is_set(&self) -> bool {
        !self.is_empty()
    }

    fn overlay(&mut self, flag: &Self) {
        self.extend_from_slice(flag);
    }
}

impl Setting for BTreeMap<String, String> {
    fn is_set(&self) -> bool {
        !self.is_empty()
    }

    fn overlay(&mut self, flag: &Self) {
        self.extend(flag.clone());
    }
}

struct Key {
    name: &'static str,
    scope: Scope,
    is_set: fn(&SourceConfig) -> bool,
    overlay: fn(&mut SourceConfig, &SourceConfig),
}

macro_rules! keys {
    ($($scope:ident: $($field:ident),+;)+ [$($other:ident),+]) => {
        const KEYS: &[Key] = &[$($(Key {
            name: stringify!($field),
            scope: $scope,
            is_set: |source| source.$field.is_set(),
            overlay: |source, flags| source.$field.overlay(&flags.$field),
        },)+)+];

        // A new key does not compile until it has a scope.
        const _: fn(SourceConfig) = |SourceConfig { $($($field: _,)+)+ $($other: _,)+ }| {};
    };
}

keys! {
    ALL: limit, action, parser, drop, redact, host, sourcetype, index, fields;
    FILES: include, exclude, ignore_older, start_at_end, archives, head_length, salt, salt_with_path, check_method,
        host_segment;
    SSH: ssh;
    ENCODED: encoding;
    LINES: multiline, container;
    SPLITS: max_event_size;
    TIMES: preset, time_format, time_zone;
    TLS: tls;
    CONNECTIONS: max_connections, idle_timeout;
    TOKENS: tokens;
    REQUESTS: max_body_size, busy_timeout;
    TOPICS: password;
    JOBS: schedule, workers, min_interval, max_record_size;
    WINDOWS: lag, overlap, recheck, backfill;
    // These say what the source is.
    [name, paths, url, folder, aws_cloudwatch_logs, aws_cloudwatch_metrics, aws_metadata, aws_s3, azure_monitor,
        aws_kinesis, google_monitoring, google_pubsub, microsoft_365, pulsar]
}

impl Key {
    fn applies_to(&self, source: &SourceConfig) -> bool {
        source.kinds().into_iter().any(self.scope.has)
    }
}

/// The flag that has set `key` of `flags`.
fn flag(key: &str, flags: &SourceConfig) -> String {
    let SshConfig { key: ssh_key, known_hosts, .. } = &flags.ssh;
    match key {
        "ssh" if ssh_key.is_some() => "--ssh-key".to_owned(),
        "ssh" if known_hosts.is_some() => "--ssh-known-hosts".to_owned(),
        "ssh" => "--ssh-config".to_owned(),
        "fields" => "--field".to_owned(),
        _ => format!("--{}", key.replace('_', "-")),
    }
}

impl SourceConfig {
    /// Its paths can name both files and standard input. One that names nothing is taken for files.
    fn kinds(&self) -> Vec<Kind> {
        let kind = match (self.cloud(), Listen::of(self)) {
            (Some(table), _) => Kind::Cloud(table.manner()),
            (_, Some(listen)) => Kind::Receiver(listen.protocol),
            _ if self.remote().is_some() => Kind::Topic,
            _ if self.is_ssh_url() || self.ssh.has_nodes() => Kind::Ssh,
            _ if !self.reads_stdin() => Kind::Files,
            _ if self.paths.iter().all(|path| is_stdin(path)) => Kind::Stdin,
            _ => return vec![Kind::Files, Kind::Stdin],
        };
        vec![kind]
    }

    /// Refuses the first key that is set and does not apply.
    pub(super) fn check_keys(&self) -> Result<(), Invalid> {
        let Some(key) = KEYS.iter().find(|key| (key.is_set)(self) && !key.applies_to(self)) else {
            return Ok(());
        };
        let this = match (self.cloud(), self.url.as_deref().and_then(crate::address::scheme)) {
            (Some(table), _) => table.key().to_owned(),
            (_, Some(scheme)) => format!("{scheme}://"),
            _ if self.kinds() == [Kind::Stdin] => "standard input".to_owned(),
            _ => "files".to_owned(),
        };
        let cause = format!("it does not apply to {this}: it is only for {}", key.scope.words);
        Err(Invalid::new(cause).key(if key.name == "tokens" { "token" } else { key.name }))
    }

    /// Takes those settings of `flags` that apply to it: single values replace its own, and lists add to them.
    /// Only a receiver with TLS takes `tls`.
    #[doc(hidden)]
    pub fn overlay(&mut self, flags: &Self) {
        for key in KEYS.iter().filter(|key| (key.is_set)(flags)) {
            if key.applies_to(self) && (key.name != "tls" || self.is_tls_receiver()) {
                (key.overlay)(self, flags);
            }
        }
        if flags.host.is_some() {
            self.host_segment = None;
        }
    }

    /// Checks its settings, when they came from flags that are meant for `sources`.
    ///
    /// # Errors
    ///
    /// The first bad value, or setting that applies to no source, under the name of its flag: `--time-zone` for
    /// `time_zone`.
    #[doc(hidden)]
    pub fn check_as_flags(&self, sources: &[Self]) -> Result<(), ConfigError> {
        let refused = |key, cause| ConfigError::at(flag(key, self), cause);
        self.check_settings().map_err(|it| refused(it.setting().unwrap_or_default(), it.cause))?;
        let is_idle = |key: &&Key| (key.is_set)(self) && !sources.iter().any(|source| key.applies_to(source));
        KEYS.iter().find(is_idle).map_or(Ok(()), |key| {
            let cause = format!("it applies to none of the sources: it is only for {}", key.scope.words);
            Err(refused(key.name, cause))
        })
    }
}
