//! Turns an event into the name of a file, which no value can lead out of its path segment.

use std::path::{Path, PathBuf};

use fishweir_conditions::{Scalar, Template, shorten_path_segment, write_path_segment};
use fishweir_event::{Batch, Event, Fault, FaultKind, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use crate::destination::rolling::split_rolled;

/// No value gives a segment that begins with this.
const OVERFLOW: &str = "_overflow";
/// File systems allow 255 bytes. The rest is for the suffixes of rolled files and side files.
const SEGMENT_BYTES: usize = 220;
/// What is kept of the start and of the end of a longer segment.
const HEAD_BYTES: usize = 140;
const TAIL_BYTES: usize = 40;

/// A template, split into a folder that is always the same and a *name* within it, which may have slashes.
#[derive(Debug)]
pub(super) struct PathTemplate {
    template: Template,
    /// The whole template as an absolute path.
    pub(super) whole: PathBuf,
    pub(super) root: PathBuf,
    /// How much of the template's text is part of `root`.
    root_bytes: usize,
    /// The number of segments in a name.
    pub(super) depth: usize,
    /// Tells its overflow files and its journal from those of other templates.
    pub(super) id: String,
}

impl PathTemplate {
    pub(super) fn new(folder: &Path, template: Template) -> Result<Self, Fault> {
        let refuse = |cause: &str| Fault::new(FaultKind::Config, cause.to_owned());
        let absolute = |path: &str| {
            std::path::absolute(Path::new(".").join(folder).join(path))
                .map_err(|error| Fault::new(FaultKind::Config, error))
        };
        let root_bytes = template.prefix().rfind('/').map_or(0, |slash| slash + 1);
        let root = absolute(&template.prefix()[..root_bytes])?.components().collect();
        let whole = absolute(&template.to_string())?;
        let id = format!("{:08x}", xxh3_64(whole.as_os_str().as_encoded_bytes()) >> 32);
        let mut path = Self { template, whole, root, root_bytes, depth: 0, id };

        // Values are never empty and have no slashes, so any event shows the shape of every name.
        let (mut batch, mut sample) = (Batch::new(), Vec::new());
        batch.push(0, Timestamp::default(), b"");
        batch.events().for_each(|event| path.render(&event, &mut sample));
        let segments = Vec::from_iter(sample.split(|byte| *byte == b'/'));
        if sample.ends_with(b"/") {
            return Err(refuse("the template ends in a folder; name a file, as in {host}/out.log"));
        }
        if sample.contains(&0) || segments.iter().any(|it| matches!(*it, b"" | b"." | b"..")) {
            return Err(refuse("after its first value, a template cannot have //, /./, /../ or a NUL"));
        }
        path.depth = segments.len();
        Ok(path)
    }

    pub(super) fn template(&self) -> &Template {
        &self.template
    }

    /// Replaces `out` with the text from which [`name`] makes the name of the event's file.
    pub(super) fn render(&self, event: &Event<'_>, out: &mut Vec<u8>) {
        out.clear();
        self.template.render(event, out, write_path_segment);
        out.drain(..self.root_bytes);
    }

    /// The name of the file for events that would need one file too many.
    pub(super) fn overflow(&self) -> String {
        format!("{OVERFLOW}-{}.log", self.id)
    }

    /// The name of the file that stands in for the file `blocked`, which cannot be written.
    pub(super) fn overflow_for(&self, blocked: &str) -> String {
        let mut text = format!("{OVERFLOW}-{}-", self.id).into_bytes();
        write_path_segment(Scalar::Text(blocked.as_bytes().into()), &mut text);
        name(&text)
    }

    pub(super) fn is_overflow(&self, name: &str) -> bool {
        let rest = name.strip_prefix(OVERFLOW).and_then(|it| it.strip_prefix('-'));
        rest.is_some_and(|rest| rest.starts_with(&self.id) && !rest.contains('/'))
    }

    /// Whether some event could give `name`. It may be true of other names too.
    pub(super) fn could_give(&self, name: &str) -> bool {
        let start = &self.template.prefix().as_bytes()[self.root_bytes..];
        let end = self.template.suffix().rsplit('/').next().unwrap_or_default().as_bytes();
        self.is_overflow(name)
            || name.split('/').count() == self.depth
                // Shortening a name may move its cuts by most of a character.
                && name.as_bytes().starts_with(&start[..start.len().min(HEAD_BYTES - 3)])
                && name.as_bytes().ends_with(&end[end.len().saturating_sub(TAIL_BYTES - 3)..])
    }
}

/// The name for a rendered template: no segment is too long, and the last is not that of a rolled file.
pub(super) fn name(rendered: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(rendered).into_owned();
    if let Some((live, ..)) = split_rolled(text.as_bytes()) {
        text.replace_range(live.len()..=live.len(), "%2D");
    }
    Vec::from_iter(text.split('/').map(|segment| shorten_path_segment(segment, SEGMENT_BYTES))).join("/")
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn name_of(template: &str, message: &[u8]) -> (PathTemplate, String) {
        let path = PathTemplate::new(Path::new("/srv/{site}"), template.parse().unwrap()).unwrap();
        let (mut batch, mut text) = (Batch::new(), Vec::new());
        batch.push(0, Timestamp::default(), message);
        path.render(&batch.events().next().unwrap(), &mut text);
        (path, name(&text))
    }

    #[test]
    fn a_value_stays_text() {
        for (value, expected) in [
            (&b"web-1.example.com"[..], "web-1.example.com"),
            ("köln 1".as_bytes(), "köln 1"),
            (b"../../etc", "%2E.%2F..%2Fetc"),
            (b".", "%2E"),
            (b"a\0\n\x1b\\%\xff", "a%00%0A%1B%5C%25%FF"),
            (b"", "_empty"),
            (b"_empty", "%5Fempty"),
            (b"_internal", "_internal"),
            (b"a-20270102-085500.000.gz", "a%2D20270102-085500.000.gz"),
        ] {
            assert_eq!(name_of("out/{message}", value).1, expected);
        }
        let (path, name) = name_of("out/app-{user}/{time:%Y/%m}.log", b"");
        assert_eq!((&*path.root, &*name), (Path::new("/srv/{site}/out"), "app-_missing/1970/01.log"));
        assert!(path.could_give(&name) && !path.could_give("app-x/01.log"));
    }

    #[test]
    fn a_template_that_names_no_file_or_climbs_is_refused() {
        for template in ["{host}/", "{host}/../x", "{host}//x", "{host}/.", "a/{time:%Y/../%m}"] {
            assert!(PathTemplate::new(Path::new("/"), template.parse().unwrap()).is_err(), "{template}");
        }
    }

    fn value() -> impl Strategy<Value = Vec<u8>> {
        let words = [".", "/", "%", "%2E", "\0", "_empty", "é", "-20270102-085500.000", "%2D", ".gz"];
        let piece = prop_oneof![
            4 => prop::sample::select(words.to_vec()).prop_map(Vec::from),
            1 => any::<u8>().prop_map(|byte| vec![byte]),
            1 => (100..130_usize).prop_map(|count| "é".repeat(count).into_bytes()),
        ];
        prop::collection::vec(piece, 0..4).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn distinct_values_get_distinct_names_in_their_own_segments(a in value(), b in value()) {
            for template in ["{message}", "x{message}/{message}.log"] {
                let ((path, first), (_, second)) = (name_of(template, &a), name_of(template, &b));
                prop_assert_eq!(first == second, a == b);
                let is_plain = |it| matches!(it, Component::Normal(it) if it.len() <= SEGMENT_BYTES);
                prop_assert!(Path::new(&first).components().all(is_plain) && path.could_give(&first));
                prop_assert_eq!(Path::new(&first).components().count(), path.depth);
                for name in [path.overflow_for(&first), first] {
                    prop_assert!(split_rolled(name.as_bytes()).is_none() && !name.contains(char::is_control));
                }
            }
        }
    }
}
