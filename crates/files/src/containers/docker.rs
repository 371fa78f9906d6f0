//! Docker's `json-file` logs, and what the file beside them says of their container.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use fishweir_event::Metadata;
use serde::Deserialize;

use super::kubernetes::PodContainer;

pub(super) const NAME_FIELD: &str = "docker.container";
const ID_DIGITS: usize = 64;
/// Docker shows this much of an id, and makes it the container's host name.
const SHORT_ID_DIGITS: usize = 12;
const CONFIG_LIMIT_BYTES: u64 = 16 << 20;

/// Says that files are the `json-file` logs of Docker's containers. See [`Files::docker`](crate::Files::docker).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Docker;

impl Docker {
    /// Where Docker keeps its containers' folders.
    pub const LOGS: &str = "/var/lib/docker/containers";
    /// The logs in a container's folder, with their rotations.
    pub(crate) const LOG_NAMES: &str = "*-json.log*";
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DockerContainer {
    short_id: String,
    name: String,
    image: String,
    pub(super) is_running: bool,
    /// Under cri-dockerd the kubelet's logs are links to Docker's.
    pub(super) pod: Option<PodContainer>,
}

/// What is used of `config.v2.json`. The rest, which has the container's environment, is never kept.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    name: String,
    state: Option<SavedState>,
    config: Option<SavedConfig>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedState {
    /// It stays true while the container is paused, or waits to be restarted.
    running: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SavedConfig {
    image: String,
    labels: Option<SavedLabels>,
}

#[derive(Deserialize)]
struct SavedLabels {
    #[serde(rename = "io.kubernetes.container.logpath")]
    kubelet_log: Option<String>,
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn is_short_id(text: &str) -> bool {
    is_hex(text, SHORT_ID_DIGITS)
}

impl DockerContainer {
    /// The container that has `folder`, if that is named as a container's is. Until its config can be read, its name
    /// is its id.
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let id = folder.file_name()?.to_str().filter(|id| is_hex(id, ID_DIGITS))?;
        let short_id = id[..SHORT_ID_DIGITS].to_owned();
        let mut container =
            Self { name: short_id.clone(), short_id, image: String::new(), is_running: true, pod: None };
        container.refresh(folder);
        Some(container)
    }

    /// Reads its config again, and returns whether anything has changed.
    pub(super) fn refresh(&mut self, folder: &Path) -> bool {
        let saved = File::open(folder.join("config.v2.json")).ok().and_then(|file| {
            serde_json::from_reader::<_, Saved>(BufReader::new(file.take(CONFIG_LIMIT_BYTES))).ok()
        });
        let Some(Saved { name, state, config }) = saved else { return false };
        let SavedConfig { image, labels } = config.unwrap_or_default();
        let name = Some(name.trim_start_matches('/'))
            .filter(|it| (1..=Metadata::MAX_LABEL_BYTES).contains(&it.len()));
        let kubelet_log = labels.and_then(|labels| labels.kubelet_log);
        let new = Self {
            short_id: self.short_id.clone(),
            name: name.unwrap_or(&self.short_id).to_owned(),
            image: image[..image.floor_char_boundary(Metadata::MAX_LABEL_BYTES)].to_owned(),
            is_running: state.is_none_or(|state| state.running),
            pod: kubelet_log.and_then(|log| PodContainer::of(Path::new(&log).parent()?)),
        };
        std::mem::replace(self, new) != *self
    }

    /// Labels `metadata`, and returns whether the container may write more.
    pub(super) fn describe(&self, metadata: &mut Metadata) -> bool {
        metadata.sourcetype.clone_from(&self.name);
        let fields = [
            (NAME_FIELD, &self.name),
            ("docker.container_id", &self.short_id),
            ("docker.image", &self.image),
        ];
        let known = fields.into_iter().filter(|(_, value)| !value.is_empty());
        metadata.fields.extend(known.map(|(name, value)| (name.to_owned(), value.clone())));
        self.is_running
    }
}
