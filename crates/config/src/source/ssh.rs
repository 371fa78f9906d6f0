//! Files on other machines: an `ssh://` URL, or `paths` on `ssh.nodes`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_engine::Builder;
use fishweir_event::Source;
use fishweir_files::volume::Volume;
use fishweir_files::{Files, Ssh};
use fishweir_net::SecretSource;
use serde::Deserialize;

use super::files::{FileKeys, check_paths, paths_or_preset};
use super::flags::replace;
use super::stdin::is_stdin;
use super::{Payload, SourceFlags, SourceKind, SourceSettings};
use crate::address;
use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};
use crate::reload::Handover;
use crate::values::{self, TextOr};

/// Holds the password of a source that names no other.
const PASSWORD_VARIABLE: &str = "FISHWEIR_SSH_PASSWORD";
const URL_FORM: &str = "expected ssh://USER@HOST:PORT/PATH, in which the user and the port may be left out";

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct SshSource {
    #[serde(deserialize_with = "values::list")]
    pub(super) paths: Vec<PathBuf>,
    pub(super) ssh: SshTable,
    #[serde(skip)]
    url: Option<String>,
    #[serde(skip)]
    files: FileKeys,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [source.ssh] table")]
pub(super) struct SshTable {
    #[serde(deserialize_with = "values::list")]
    nodes: Vec<TextOr<NamedNode>>,
    device: Option<String>,
    user: Option<String>,
    port: Option<u16>,
    key: Option<PathBuf>,
    /// The password, or the key's passphrase.
    password: Option<SecretSource>,
    known_hosts: Option<PathBuf>,
    config: Option<PathBuf>,
    #[serde(deserialize_with = "values::duration")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "values::duration")]
    poll_interval: Option<Duration>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedNode {
    name: String,
    host: String,
}

impl SshSource {
    /// One source for each machine.
    fn per_node(&self, settings: &SourceSettings) -> Result<Vec<Files>> {
        let (nodes, paths, key) = match &self.url {
            Some(url) => {
                let here = |it: Invalid| if it.path.is_empty() { it.key("url") } else { it.key("ssh") };
                let cause = "give a source nodes and paths, or a url, not both";
                ensure(!self.ssh.has_nodes(), "nodes", cause).map_err(here)?;
                let (address, path) = split_url(url).map_err(here)?;
                (vec![self.ssh.node(address, None).map_err(here)?], vec![path.to_owned()], "url")
            }
            None => {
                let paths = paths_or_preset(&self.paths, settings);
                check_paths(&paths)?;
                let has_stdin = paths.iter().any(|path| is_stdin(path));
                ensure(!has_stdin, "paths", "standard input is on no node: give it a source of its own")?;
                (self.ssh.nodes().map_err(|invalid| invalid.key("ssh"))?, paths, "paths")
            }
        };
        let Some((first, others)) = paths.split_first() else { return Ok(Vec::new()) };
        let has_several = nodes.len() > 1;
        let files = |node: Ssh| {
            let name = settings.name.as_ref().map(|name| match has_several {
                true => format!("{name}@{}", Volume::node(&node)),
                false => name.clone(),
            });
            let files = others.iter().fold(Files::on(node, first), Files::pattern);
            let mut files = self.files.configure(name.into_iter().fold(files, Files::named), settings);
            files.validate().map_err(|fault| Invalid::new(fault).key(key))?;
            Ok(files)
        };
        nodes.into_iter().map(files).collect()
    }
}

impl SourceKind for SshSource {
    fn read(keys: &mut Keys<'_>) -> Self {
        let mut source = Self { url: keys.url.clone(), files: FileKeys::read(keys), ..keys.take() };
        let SshTable { key, known_hosts, config, password, .. } = &mut source.ssh;
        values::resolve_each(keys.folder, [key, known_hosts, config]);
        *password = password.take().map(|source| values::resolve_secret(keys.folder, source));
        source
    }

    fn payload(&self) -> Payload {
        Payload::Text
    }

    fn take_flags(&mut self, flags: &mut SourceFlags) -> Result<()> {
        self.files.take_flags(flags);
        replace(&mut self.ssh.key, &mut flags.ssh_key);
        replace(&mut self.ssh.known_hosts, &mut flags.ssh_known_hosts);
        replace(&mut self.ssh.config, &mut flags.ssh_config);
        Ok(())
    }

    fn check(&self, settings: &SourceSettings) -> Result<()> {
        self.files.check()?;
        self.per_node(settings).map(drop)
    }

    fn build(&self, builder: Builder, settings: &SourceSettings, _: &mut Handover) -> Result<Builder> {
        Ok(self.per_node(settings)?.into_iter().fold(builder, Builder::source))
    }

    fn read_from_start(&mut self) {
        self.files.start_at_end = false;
    }

    fn input_names(&self, settings: &SourceSettings) -> Result<Vec<String>> {
        Ok(self.per_node(settings)?.iter().flat_map(Source::inputs).collect())
    }
}

/// Splits `ssh://AUTHORITY/PATH`. The path is taken as it is typed, since `?` and `#` belong to globs.
fn split_url(url: &str) -> Result<(&str, &Path)> {
    let rest = address::after_scheme(url);
    let slash = rest.find('/').filter(|_| !address::has_tls(url));
    let (authority, path) = rest.split_at(slash.ok_or_else(|| Invalid::new(URL_FORM))?);
    if path == "/" || path.starts_with("/~") {
        return Err(Invalid::new("name the logs by their absolute path, as in ssh://HOST/var/log/app.log"));
    }
    Ok((authority, Path::new(path)))
}

impl SshTable {
    pub(super) fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    fn nodes(&self) -> Result<Vec<Ssh>> {
        let mut nodes: Vec<Ssh> = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let node = match node {
                TextOr::Text(address) => self.node(address, None),
                TextOr::Table(NamedNode { name, host }) => self.node(host, Some(name)),
            };
            let here = |invalid: Invalid| {
                if invalid.path.is_empty() { invalid.item("nodes", index) } else { invalid }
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
    fn node(&self, address: &str, name: Option<&str>) -> Result<Ssh> {
        let (user, place) =
            address.rsplit_once('@').map_or((None, address), |(user, place)| (Some(user), place));
        if user.is_some_and(|user| user.contains(':')) {
            return Err(Invalid::new(format!(
                "others can see a password in an address; put it in {PASSWORD_VARIABLE}"
            )));
        }
        let is_bare_ipv6 = place.matches(':').count() > 1 && !place.contains("]:");
        let (host, port) = match place.strip_suffix(':') {
            // `host:/path` is how scp spells it.
            Some(host) => (host, None),
            None if is_bare_ipv6 => (place, None),
            None => address::host_and_port(place)?,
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

/// Checks that the file can be read. Without it, `ssh` would only say that the login was refused.
fn existing<'a>(key: &'static str, path: &'a Option<PathBuf>) -> Result<Option<&'a PathBuf>> {
    let open = |path: &'a PathBuf| {
        std::fs::File::open(path).map(|_| path).map_err(|e| format!("{}: {e}", path.display()))
    };
    path.as_ref().map(open).transpose().map_err(|cause| Invalid::new(cause).key(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node_of(url: &str) -> Result<String, String> {
        let node = split_url(url).and_then(|(authority, _)| SshTable::default().node(authority, None));
        node.map(|node| Volume::node(&node).to_owned()).map_err(|invalid| invalid.to_string())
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
