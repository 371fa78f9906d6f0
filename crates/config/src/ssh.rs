//! `ssh://` sources, and the `ssh` table of a `[[source]]`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_files::Ssh;
use fishweir_files::volume::Volume;
use fishweir_net::SecretSource;
use serde::Deserialize;

use crate::error::Invalid;
use crate::source::Setting;
use crate::values::{self, TextOr};

/// Holds the password of a source that names no other.
const PASSWORD_VARIABLE: &str = "FISHWEIR_SSH_PASSWORD";
const URL_FORM: &str = "expected ssh://USER@HOST:PORT/PATH, in which the user and the port may be left out";

/// How a source reaches other machines. Each field is the key of that name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [source.ssh] table")]
#[non_exhaustive]
pub struct SshConfig {
    #[serde(deserialize_with = "values::list")]
    nodes: Vec<TextOr<NamedNode>>,
    /// See [`Ssh::device`].
    pub device: Option<String>,
    /// The user, for nodes that name none.
    pub user: Option<String>,
    /// The port, for nodes that name none.
    pub port: Option<u16>,
    /// See [`Ssh::key`].
    pub key: Option<PathBuf>,
    /// Where the password or the key's passphrase is kept.
    pub password: Option<SecretSource>,
    /// See [`Ssh::known_hosts`].
    pub known_hosts: Option<PathBuf>,
    /// See [`Ssh::config`].
    pub config: Option<PathBuf>,
    /// See [`Ssh::timeout`].
    #[serde(deserialize_with = "values::duration")]
    pub timeout: Option<Duration>,
    /// See [`Ssh::poll_interval`].
    #[serde(deserialize_with = "values::duration")]
    pub poll_interval: Option<Duration>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedNode {
    name: String,
    host: String,
}

/// Splits `ssh://AUTHORITY/PATH`. The path is taken as it is typed, since `?` and `#` belong to globs.
pub(crate) fn split_url(url: &str) -> Result<(&str, &Path), Invalid> {
    let rest = url.trim().split_once("://").map_or("", |(_, rest)| rest);
    let (authority, path) = rest.split_at(rest.find('/').ok_or_else(|| Invalid::new(URL_FORM))?);
    if path == "/" || path.starts_with("/~") {
        return Err(Invalid::new("name the logs by their absolute path, as in ssh://HOST/var/log/app.log"));
    }
    Ok((authority, Path::new(path)))
}

impl Setting for SshConfig {
    fn is_set(&self) -> bool {
        let Self { nodes, device, user, port, key, password, known_hosts, config, timeout, poll_interval } =
            self;
        let has_place = nodes.is_set() || device.is_set() || user.is_set() || port.is_set();
        let has_login = key.is_set() || password.is_set() || known_hosts.is_set() || config.is_set();
        has_place || has_login || timeout.is_set() || poll_interval.is_set()
    }

    /// Only the files have flags.
    fn overlay(&mut self, flags: &Self) {
        self.key.overlay(&flags.key);
        self.known_hosts.overlay(&flags.known_hosts);
        self.config.overlay(&flags.config);
    }
}

impl SshConfig {
    pub(crate) fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub(crate) fn resolve(&mut self, folder: &Path) {
        let password = match &mut self.password {
            Some(SecretSource::File(path)) => Some(path),
            _ => None,
        };
        for path in
            [&mut self.key, &mut self.known_hosts, &mut self.config].into_iter().flatten().chain(password)
        {
            *path = values::resolve(folder, path);
        }
    }

    pub(crate) fn nodes(&self) -> Result<Vec<Ssh>, Invalid> {
        let mut nodes: Vec<Ssh> = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let node = match node {
                TextOr::Text(address) => self.node(address, None),
                TextOr::Table(NamedNode { name, host }) => self.node(host, Some(name)),
            };
            let here = |invalid: Invalid| {
                if invalid.steps.is_empty() { invalid.item("nodes", index) } else { invalid }
            };
            let node = node.map_err(here)?;
            if nodes.iter().any(|earlier| Volume::node(earlier) == Volume::node(&node)) {
                return Err(here(Invalid::new("an earlier node has this name")));
            }
            nodes.push(node);
        }
        Ok(nodes)
    }

    /// The machine at `USER@HOST:PORT`. Errors do not quote the address, which may hold a password.
    pub(crate) fn node(&self, address: &str, name: Option<&str>) -> Result<Ssh, Invalid> {
        let (user, place) =
            address.rsplit_once('@').map_or((None, address), |(user, place)| (Some(user), place));
        if user.is_some_and(|user| user.contains(':')) {
            return Err(Invalid::new(format!(
                "others can see a password in an address; put it in {PASSWORD_VARIABLE}"
            )));
        }
        let (host, port) = match place.rsplit_once(':') {
            // `host:/path` is how scp spells it.
            Some((host, "")) => (host, None),
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (
                host,
                Some(port.parse().map_err(|_| Invalid::new("the port is not a number from 1 to 65535"))?),
            ),
            _ => (place, None),
        };
        let mut node = Ssh::new(host.trim_matches(['[', ']']).to_lowercase());
        node = port.or(self.port).into_iter().fold(node, Ssh::port);
        node = user.or(self.user.as_deref()).into_iter().fold(node, Ssh::user);
        node = name.into_iter().fold(node, Ssh::node);
        node = self.device.iter().fold(node, Ssh::device);
        node = self.timeout.into_iter().fold(node, Ssh::timeout);
        node = self.poll_interval.into_iter().fold(node, Ssh::poll_interval);
        node = existing("key", &self.key)?.into_iter().fold(node, Ssh::key);
        node = existing("config", &self.config)?.into_iter().fold(node, Ssh::config);
        node = self.known_hosts.iter().fold(node, Ssh::known_hosts);
        let from_environment =
            std::env::var_os(PASSWORD_VARIABLE).map(|_| SecretSource::Env(PASSWORD_VARIABLE.into()));
        if let Some(source) = self.password.clone().or(from_environment) {
            node =
                node.password(source.read().map_err(|error| Invalid::new(error).key("password"))?.expose());
        }
        node.validate().map_err(Invalid::new)?;
        Ok(node)
    }
}

/// `ssh` would only say that the login was refused.
fn existing<'a>(key: &'static str, path: &'a Option<PathBuf>) -> Result<Option<&'a PathBuf>, Invalid> {
    let open = |path: &'a PathBuf| {
        std::fs::File::open(path).map(|_| path).map_err(|e| format!("{}: {e}", path.display()))
    };
    path.as_ref().map(open).transpose().map_err(|cause| Invalid::new(cause).key(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node_of(url: &str) -> Result<String, String> {
        let node = split_url(url).and_then(|(authority, _)| SshConfig::default().node(authority, None));
        node.map(|node| Volume::node(&node).to_owned()).map_err(|invalid| invalid.cause)
    }

    #[test]
    fn a_url_names_its_node_however_it_is_spelled() {
        for url in ["ssh://web1/var/log", "SSH://logs@WEB1:22/var/log/*.log?", "ssh://me@corp@web1:/var/log"]
        {
            assert_eq!(node_of(url).as_deref(), Ok("web1"), "{url}");
        }
        assert_eq!(node_of("ssh://[::1]:2222/var/log").as_deref(), Ok("::1:2222"));
    }

    #[test]
    fn a_bad_url_is_refused_without_quoting_its_password() {
        for url in [
            "ssh://me:hunter2@web1/log",
            "ssh://me:hunter2/x@web1/log",
            "ssh://-oProxyCommand=x/log",
            "ssh://web1",
        ] {
            assert!(!node_of(url).unwrap_err().contains("hunter2"), "{url}");
        }
    }
}
