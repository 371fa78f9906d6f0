//! Settings for the logs of particular products.

use std::path::PathBuf;
use std::str::FromStr;

use fishweir_event::{Decoding, Parser};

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
}

impl FromStr for Preset {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.eq_ignore_ascii_case("objectscale")
            .then_some(Self::ObjectScale)
            .ok_or("the one preset is objectscale")
    }
}

impl Preset {
    pub(super) fn path(self) -> PathBuf {
        OBJECTSCALE_LOG.into()
    }

    pub(super) fn sourcetype(self) -> &'static str {
        "objectscale:access"
    }

    pub(super) fn fill(self, mut decoding: Decoding) -> Decoding {
        decoding.time_zone.get_or_insert_with(|| "UTC".to_owned());
        decoding.parser.get_or_insert_with(|| Parser::Regex(OBJECTSCALE_LINE.to_owned()));
        // This drops the version line and the directives at the top of each file.
        decoding.drop.push(r"^(?:#|\d\.\d$)".to_owned());
        decoding
    }
}
