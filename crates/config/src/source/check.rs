//! The mistakes that a `[[source]]` can hold, alone or beside the others.

use fishweir_event::Decoder;
use fishweir_files::Files;

use super::SourceConfig;
use crate::address;
use crate::error::Invalid;
use crate::receiver::Listen;

const CHOICES: &str = "a file, a folder, a glob, - for standard input, ssh://, kafka://, eventhubs://, \
                       or a receiver: syslog+tcp://, syslog+udp://, hec://, ingest:// or s2s://";

pub(crate) fn check(sources: &[SourceConfig]) -> Result<(), Invalid> {
    for (index, source) in sources.iter().enumerate() {
        let (earlier, here) = (&sources[..index], |invalid: Invalid| invalid.item("source", index));
        source.check().map_err(here)?;
        if source.name.is_some() && earlier.iter().any(|other| other.name == source.name) {
            return Err(here(Invalid::new("an earlier source has this name").key("name")));
        }
        if Listen::of(source)
            .is_some_and(|own| earlier.iter().filter_map(Listen::of).any(|it| it.clashes(&own)))
        {
            return Err(here(Invalid::new("an earlier source listens on this address").key("url")));
        }
        if source.reads_stdin() && earlier.iter().any(SourceConfig::reads_stdin) {
            return Err(here(Invalid::new("an earlier source reads standard input").key("paths")));
        }
    }
    Ok(())
}

impl SourceConfig {
    fn check(&self) -> Result<(), Invalid> {
        // What a preset fills in is not the user's to answer for, so the keys are checked without it.
        let filled = self.filled();
        filled.check_place()?;
        self.check_keys()?;
        filled.check_values()
    }

    /// Checks that it names one place to read.
    fn check_place(&self) -> Result<(), Invalid> {
        self.check_cloud_place()?;
        match (&self.url, self.paths.is_empty()) {
            (None, true) if self.cloud().is_some() => {}
            (None, true) => return Err(Invalid::new(r#"it needs paths, such as paths = ["/var/log"]"#)),
            (Some(_), false) => return Err(Invalid::new("give a source paths or a url, not both").key("url")),
            (Some(_), true) if self.is_receiver() || self.is_ssh_url() || self.remote().is_some() => {}
            (Some(url), true) => return Err(unknown_url(url).key("url")),
            (None, false) => {}
        }
        for (index, path) in self.paths.iter().enumerate() {
            let here = |cause| Invalid::new(cause).item("paths", index);
            if path.as_os_str().is_empty() {
                return Err(here("a path is empty"));
            } else if address::is_url(path) {
                return Err(here("a URL goes in `url`, in a source of its own"));
            }
        }
        if self.reads_stdin() && self.ssh.has_nodes() {
            return Err(
                Invalid::new("standard input is on no node: give it a source of its own").key("paths")
            );
        }
        Ok(())
    }

    fn check_values(&self) -> Result<(), Invalid> {
        self.check_cloud()?;
        self.remote().transpose()?;
        Listen::of(self).map(|listen| listen.check(self)).transpose()?;
        self.check_settings()?;
        self.remote_files()?;
        check_globs("paths", &self.paths, |files, path| files.pattern(path))
    }

    pub(super) fn check_settings(&self) -> Result<(), Invalid> {
        self.identity().validate().map_err(|error| Invalid::new(error).key("head_length"))?;
        Decoder::new(&self.decoding()).map_err(|error| {
            let key = if error.setting == "max_event_bytes" { "max_event_size" } else { error.setting };
            Invalid::new(error.cause).key(key)
        })?;
        if self.host_segment == Some(0) {
            return Err(Invalid::new("segments count from 1").key("host_segment"));
        }
        let names = [
            ("name", &self.name),
            ("host", &self.host),
            ("sourcetype", &self.sourcetype),
            ("index", &self.index),
        ];
        if let Some((key, _)) = names.iter().find(|(_, name)| name.as_deref() == Some("")) {
            return Err(Invalid::new("it is empty; leave it out to get the default").key(key));
        }
        check_globs("include", &self.include, |files, glob| files.include(glob))?;
        check_globs("exclude", &self.exclude, |files, glob| files.exclude(glob))
    }
}

/// Tries the items together, since a shell may have passed thousands, and singly only to find the bad one.
fn check_globs<T>(key: &'static str, items: &[T], add: fn(Files, &T) -> Files) -> Result<(), Invalid> {
    let validate = |items: &[T]| items.iter().fold(Files::new("/"), add).validate();
    if items.is_empty() || validate(items).is_ok() {
        return Ok(());
    }
    items.chunks(1).enumerate().try_for_each(|(index, item)| {
        validate(item)
            .map_err(|fault| Invalid::new(fault.to_string().trim_start_matches(key).trim()).item(key, index))
    })
}

fn unknown_url(url: &str) -> Invalid {
    match address::scheme(url) {
        Some(scheme) => address::not_built(&scheme, "source", CHOICES),
        None => Invalid::new("expected SCHEME://...; files go in `paths`"),
    }
}
