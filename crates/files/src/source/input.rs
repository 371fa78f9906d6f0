use std::collections::HashSet;
use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Decoder, Decoding, DecodingError, Labels, Metadata, Redaction};
use fishweir_seekstate::{Begin, File, RecordRetention, Settings, Stat};

use super::pattern::PathFilter;
use super::{Archives, Paths};
use crate::containers::Containers;

/// One [`Files`](super::Files) as the user described it.
#[derive(Clone, Debug, Default)]
pub(super) struct Description {
    pub(super) name: String,
    pub(super) paths: Paths,
    pub(super) include: Vec<String>,
    pub(super) exclude: Vec<String>,
    pub(super) ignore_older: Option<Duration>,
    pub(super) record_retention: Option<Duration>,
    pub(super) starts_at_end: bool,
    pub(super) archives: Archives,
    pub(super) identity: Settings,
    pub(super) decoding: Decoding,
    pub(super) labels: Labels,
    pub(super) host_segment: Option<usize>,
    pub(super) containers: Option<Arc<Containers>>,
}

/// A [`Description`] made ready for use.
pub(super) struct Input {
    pub(super) name: Arc<str>,
    pub(super) filter: PathFilter,
    pub(super) description: Description,
    identity: Arc<Settings>,
    /// Its own decoder, then those that also apply other inputs' redactions, each with a list of those inputs.
    pub(super) decoders: Vec<(Decoder, Vec<usize>)>,
    /// The inputs whose `drop` rules have been reported as not applied to this one's files.
    shadowed: HashSet<usize>,
}

impl Input {
    pub(super) fn new(description: &Description) -> Result<Self, String> {
        description.identity.validate().map_err(|error| error.to_string())?;
        if description.host_segment == Some(0) {
            return Err("host_segment counts from 1".to_owned());
        }
        if description.record_retention.is_some_and(|it| it < RecordRetention::default().min_age) {
            return Err("record_retention must be at least 1h, to recognise a rotation's archive".to_owned());
        }
        let filter = PathFilter::new(&description.include, &description.exclude)?;
        let decoder = Decoder::new(&description.decoding).map_err(|error| error.to_string())?;
        Ok(Self {
            name: description.name.as_str().into(),
            filter,
            description: description.clone(),
            identity: Arc::new(description.identity.clone()),
            decoders: vec![(decoder, Vec::new())],
            shadowed: HashSet::new(),
        })
    }

    /// Describes one of its files to the catalog.
    pub(super) fn file(&self, path: Arc<Path>, stat: Stat) -> File {
        File { path, stat, source: self.name.clone(), settings: self.identity.clone(), begin: Begin::Start }
    }

    /// The labels of the events of the file at `path`. `host` and `sourcetype` are the defaults.
    pub(super) fn metadata(&self, path: &Path, host: &str, sourcetype: &str) -> Metadata {
        let Description { labels, host_segment, containers, .. } = &self.description;
        let mut defaults = Metadata::new(host, path.to_string_lossy(), sourcetype);
        containers.iter().for_each(|containers| containers.label(path, &mut defaults));
        let mut metadata = labels.applied_to(defaults);
        let mut segments = path.components().filter(|part| matches!(part, Component::Normal(_)));
        if let Some(segment) = host_segment.and_then(|number| segments.nth(number - 1)) {
            metadata.host = segment.as_os_str().to_string_lossy().into_owned();
        }
        metadata
    }

    pub(super) fn decoder(&self) -> &Decoder {
        &self.decoders[0].0
    }

    fn decoding(&self) -> &Decoding {
        &self.description.decoding
    }
}

/// Chooses the decoder of `inputs[reader]` for a file that the inputs `covering` cover. A file is read once, but
/// the redactions of all of them apply, as do those of the decoder `current` that was used so far.
pub(super) fn choose_decoder(
    inputs: &mut [Input],
    reader: usize,
    current: usize,
    covering: impl Iterator<Item = usize>,
) -> Result<usize, DecodingError> {
    let own = &inputs[reader];
    let mut others: Vec<_> =
        covering.filter(|it| *it != reader && !inputs[*it].decoding().redact.is_empty()).collect();
    others.extend(&own.decoders[current].1);
    others.sort_unstable();
    others.dedup();
    if let Some(known) = own.decoders.iter().position(|(_, known)| *known == others) {
        return Ok(known);
    }
    let mut decoding = own.decoding().clone();
    decoding.redact.extend(others.iter().flat_map(|other| inputs[*other].decoding().redact.clone()));
    inputs[reader].decoders.push((Decoder::new(&decoding)?, others));
    Ok(inputs[reader].decoders.len() - 1)
}

/// The redactions that the decoder numbered `decoder` of `inputs[reader]` applies.
pub(super) fn redactions(inputs: &[Input], reader: usize, decoder: usize) -> Vec<Redaction> {
    let all = [&reader].into_iter().chain(&inputs[reader].decoders[decoder].1);
    all.flat_map(|input| inputs[*input].decoding().redact.clone()).collect()
}

/// Whether `inputs[other]` would drop events that `inputs[reader]` keeps. It is true only once for each pair.
pub(super) fn note_unused_drop(inputs: &mut [Input], reader: usize, other: usize) -> bool {
    inputs[other].decoding().drop.iter().any(|rule| !inputs[reader].decoding().drop.contains(rule))
        && inputs[reader].shadowed.insert(other)
}
