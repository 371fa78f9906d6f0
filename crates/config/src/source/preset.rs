//! Settings for the logs of particular products.

use std::path::PathBuf;
use std::str::FromStr;

use fishweir_event::{Decoding, Parser};
use fishweir_files::{Docker, Kubernetes};

const OBJECTSCALE_LOG: &str = "/opt/emc/caspian/fabric/agent/services/object/main/log/dataheadsvc-access.log";

/// Both known layouts. The later one has a space in its time and a user agent before the method.
const OBJECTSCALE_LINE: &str = concat!(
    r"(?-u)^\d{4}-\d\d-\d\d[T ]\S+ (?<request_id>\S+) (?<node>\S+) (?<client>\S+) (?<user>\S+) (?:(?<agent>\S+) )?",
    r"(?<method>[A-Z]+) (?<namespace>\S+) (?<bucket>\S+) (?<key>\S+) (?<query>\S+) (?<protocol>HTTP/\S+) ",
    r"(?<status>\S+) (?<total_time>\S+) (?<bytes_in>\S+) (?<bytes_out>\S+) (?<storage_time>\S+)(?: (?<extra>.*))?$",
);

/// Fills in whichever of a source's settings are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Dell ObjectScale's `dataheadsvc-access.log`. It has not been verified against a device.
    ObjectScale,
    /// The logs of a node's pods.
    Kubernetes,
    /// The `json-file` logs of Docker's containers.
    Docker,
}

impl FromStr for Preset {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "objectscale" => Ok(Self::ObjectScale),
            "kubernetes" => Ok(Self::Kubernetes),
            "docker" => Ok(Self::Docker),
            _ => Err("use kubernetes, docker or objectscale"),
        }
    }
}

impl Preset {
    /// Whether it is for the containers of this machine, and so only for local files.
    pub fn is_for_containers(self) -> bool {
        matches!(self, Self::Kubernetes | Self::Docker)
    }

    pub(super) fn path(self) -> PathBuf {
        match self {
            Self::ObjectScale => OBJECTSCALE_LOG.into(),
            Self::Kubernetes => Kubernetes::LOGS.into(),
            Self::Docker => Docker::LOGS.into(),
        }
    }

    pub(super) fn sourcetype(self) -> Option<&'static str> {
        (self == Self::ObjectScale).then_some("objectscale:access")
    }

    pub(super) fn fill(self, mut decoding: Decoding) -> Decoding {
        if self.is_for_containers() {
            return decoding.for_containers();
        }
        decoding.time_zone.get_or_insert_with(|| "UTC".to_owned());
        decoding.parser.get_or_insert_with(|| Parser::Regex(OBJECTSCALE_LINE.to_owned()));
        // This drops the version line and the directives at the top of each file.
        decoding.drop.push(r"^(?:#|\d\.\d$)".to_owned());
        decoding
    }
}
