//! The folder of an event's object, which no value can leave or make too long.

use fishweir_conditions::{Template, shorten_path_segment, write_path_segment};
use fishweir_event::{Batch, Fault, Timestamp};

use crate::fault::misconfigured;
use crate::rendered::Rendered;

/// S3 allows a key 1,024 bytes. The rest is for the object's name.
const FOLDER_BYTES: usize = 940;
/// Servers that keep objects as files allow a segment no more.
const SEGMENT_BYTES: usize = 255;
const MAX_ROOT_BYTES: usize = 256;
/// So many segments still have room for a hash each.
const MAX_SEGMENTS: usize = 12;

pub(super) struct Prefix {
    pub(super) rendered: Rendered,
    /// The whole segments before the first value, each with its slash.
    root: String,
    /// The limit of each later segment.
    segment_bytes: usize,
}

impl Prefix {
    /// `text` has no slash at its end.
    pub(super) fn new(text: &str) -> Result<Self, Fault> {
        let folder = if text.is_empty() { String::new() } else { format!("{text}/") };
        let template: Template = folder.parse().map_err(misconfigured)?;
        let root = template.prefix()[..template.prefix().rfind('/').map_or(0, |slash| slash + 1)].to_owned();
        let rendered = Rendered::new(template, write_path_segment);

        // Values are never empty and have no slashes, so any event shows the shape of every folder.
        let mut batch = Batch::new();
        batch.push(0, Timestamp::default(), b"");
        let sample: String = batch.events().map(|event| rendered.text_of(&event)).collect();
        if sample.contains(char::is_control)
            || sample.split_terminator('/').any(|it| matches!(it, "" | "." | ".."))
        {
            return Err(misconfigured("it cannot have //, /./, /../ or a control character"));
        }
        let segments = sample[root.len()..].matches('/').count();
        if root.len() > MAX_ROOT_BYTES || segments > MAX_SEGMENTS {
            return Err(misconfigured(format!(
                "it can have {MAX_ROOT_BYTES} bytes before its first value, and {MAX_SEGMENTS} segments from there"
            )));
        }
        let segment_bytes = ((FOLDER_BYTES - root.len()) / segments.max(1) - 1).min(SEGMENT_BYTES);
        Ok(Self { rendered, root, segment_bytes })
    }

    pub(super) fn root(&self) -> &str {
        &self.root
    }

    /// The start of the keys for a `rendered` template. It ends in a slash unless it is empty.
    pub(super) fn folder(&self, rendered: &str) -> String {
        let mut folder = self.root.clone();
        for segment in rendered[self.root.len()..].split_terminator('/') {
            // MinIO refuses these even with white space around them.
            let is_step = matches!(segment.trim(), "." | "..");
            let segment = if is_step { segment.replace('.', "%2E") } else { segment.to_owned() };
            folder += &shorten_path_segment(&segment, self.segment_bytes);
            folder.push('/');
        }
        folder
    }
}
