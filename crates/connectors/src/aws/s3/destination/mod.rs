//! A bucket as a destination.
//!
//! The pipeline commits which events a roll has before it is uploaded, and an object's name follows from its events.
//! So after a crash the same objects are made again, under the same names.

mod object;
mod prefix;
mod upload;

use std::collections::HashMap;
use std::time::Duration;

use fishweir_event::sink::{Flushed, Housekeeping, Route, Setup};
use fishweir_event::{Batch, Event, Fault, Format, Notice, Sink, Timestamp, codec};
use fishweir_files::Compression;

use self::object::{Compressor, OpenObject};
pub(super) use self::object::{MESSAGE_BASE64, is_own_key};
use self::prefix::Prefix;
use self::upload::Uploader;
use crate::aws::Aws;
use crate::cloud::{Anonymous, Service};
use crate::fault::misconfigured;

const MARK_VERSION: u8 = 1;
const ROLL_BYTES: usize = 64 << 20;
const ROLL_EVERY: Duration = Duration::from_mins(5);
/// A roll comes early once this many prefixes have events.
const MAX_OPEN_OBJECTS: usize = 10_000;

/// Whether a sink with `prefix` could give an object this `key`. A template is compared up to its first value.
pub(super) fn could_write(prefix: &str, key: &str) -> bool {
    let folder = key.rsplit_once('/').map_or("", |(folder, _)| folder);
    is_own_key(key)
        && match prefix.split_once('{') {
            Some((start, _)) => key.starts_with(start),
            None => folder == prefix.trim_end_matches('/'),
        }
}

/// Writes events to a bucket as compressed JSON lines, each exactly once. An event is committed only once its object
/// is in the bucket. [`S3`](crate::aws::S3) reads the objects back as the same events.
///
/// ```
/// use fishweir_connectors::aws::{Aws, S3Sink};
///
/// let sink = S3Sink::new(&Aws::default(), "acme-logs", "{host}/{time:%Y/%m/%d}")?.roll_bytes(256 << 20);
/// # Ok::<(), fishweir_event::Fault>(())
/// ```
pub struct S3Sink {
    name: String,
    prefix: Prefix,
    uploader: Uploader,
    roll_bytes: usize,
    roll_every: Duration,
    wants_zstd: bool,
    /// How many rolls came before the open one.
    rolls: u64,
    /// Its format is in the mark, so that a roll which is made again keeps its names under a new setting.
    compressor: Compressor,
    objects: Vec<OpenObject>,
    /// The index in `objects` for each rendered prefix.
    places: HashMap<Vec<u8>, usize>,
    /// The size of the open roll before compression.
    text_bytes: usize,
}

impl S3Sink {
    /// A sink called `s3://BUCKET/PREFIX`, and after the endpoint if `aws` has one. `prefix` is a folder, and may be
    /// empty or a [`Template`](fishweir_conditions::Template).
    ///
    /// # Errors
    ///
    /// If a setting is not valid. The message begins with its name.
    pub fn new(aws: &Aws, bucket: &str, prefix: &str) -> Result<Self, Fault> {
        super::buckets::check(bucket).map_err(|cause| misconfigured(cause).at("bucket"))?;
        let text = prefix.trim_end_matches('/');
        let prefix = Prefix::new(text).map_err(|fault| fault.at("prefix"))?;
        let uploader = Uploader::new(aws, bucket, prefix.root())?;
        let mut name = format!("s3://{bucket}/{text}");
        if let Some(url) = &aws.endpoint {
            name += &format!("?endpoint={}", Service::new(url, aws.tls.as_ref(), Anonymous)?.endpoint);
        }
        Ok(Self {
            name,
            prefix,
            uploader,
            roll_bytes: ROLL_BYTES,
            roll_every: ROLL_EVERY,
            wants_zstd: false,
            rolls: 0,
            compressor: Compressor::new(false)?,
            objects: Vec::new(),
            places: HashMap::new(),
            text_bytes: 0,
        })
    }

    /// Uploads the open objects once together they have this much before compression: 64 MiB by default, and from
    /// 1 KiB to 1 GiB. They wait in memory.
    #[must_use]
    pub fn roll_bytes(self, bytes: usize) -> Self {
        Self { roll_bytes: bytes.clamp(1 << 10, 1 << 30), ..self }
    }

    /// Uploads the open objects this long after their first event: 5 minutes by default.
    #[must_use]
    pub fn roll_every(self, roll_every: Duration) -> Self {
        Self { roll_every, ..self }
    }

    /// Sets the objects' format, which is gzip by default. A change takes effect after the next roll.
    #[must_use]
    pub fn compress(self, compression: Compression) -> Self {
        Self { wants_zstd: compression == Compression::Zstd, ..self }
    }

    fn place_of(&mut self, event: &Event<'_>) -> usize {
        let rendered = self.prefix.rendered.bytes();
        self.places.get(rendered).copied().unwrap_or_else(|| {
            self.places.insert(rendered.to_vec(), self.objects.len());
            self.objects
                .push(OpenObject::new(self.prefix.folder(&self.prefix.rendered.text()), event.received()));
            self.objects.len() - 1
        })
    }
}

impl Sink for S3Sink {
    fn name(&self) -> &str {
        &self.name
    }

    fn route(&self) -> Route {
        Route::BufferedGroups { linger: self.roll_every }
    }

    fn target_of(&self, event: &Event<'_>) -> Option<String> {
        let rendered = &self.prefix.rendered;
        let folder = || self.prefix.folder(&rendered.text_of(event));
        rendered.template().literal().is_none().then(|| format!("s3://{}/{}", self.uploader.bucket, folder()))
    }

    fn set_up(&mut self, setup: &mut Setup) {
        setup.encode_with(|| Format::Json.encoder());
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        codec::refuse_later(MARK_VERSION, mark.unwrap_or_default()).map_err(codec::CodecError::into_fault)?;
        let saved = mark.and_then(|mark| codec::decode_versioned(MARK_VERSION, mark).ok());
        let (rolls, is_zstd) = saved.unwrap_or((0, self.wants_zstd));
        (self.rolls, self.compressor) = (rolls, Compressor::new(is_zstd)?);
        (self.objects, self.places, self.text_bytes) = Default::default();
        self.uploader.open().map(|()| Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let mut lines = Vec::new();
        Format::Json.write(batch, &mut lines, &mut std::io::sink())?;
        self.write_encoded(batch, &lines)
    }

    fn write_encoded(&mut self, batch: &Batch, lines: &[u8]) -> Result<(), Fault> {
        let (mut start, mut place) = (0, 0);
        for (event, end) in batch.events().zip(memchr::memchr_iter(b'\n', lines)) {
            if self.prefix.rendered.update(&event, start == 0) {
                place = self.place_of(&event);
            }
            self.text_bytes += self.objects[place].push(&event, &lines[start..=end], &mut self.compressor)?;
            start = end + 1;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        if !self.objects.is_empty() {
            for mut object in std::mem::take(&mut self.objects) {
                let (key, body) = object.finish(&mut self.compressor)?;
                self.uploader.add(&key, body, self.compressor.content_type());
            }
            (self.places, self.text_bytes) = Default::default();
            (self.rolls, self.compressor) = (self.rolls + 1, Compressor::new(self.wants_zstd)?);
        }
        self.uploader.upload()?;
        let mark = codec::encode_versioned(MARK_VERSION, &(self.rolls, self.compressor.is_zstd()))?;
        Ok(Flushed { mark, sync: None })
    }

    fn housekeeping(&mut self) -> Option<&mut dyn Housekeeping> {
        Some(self)
    }
}

/// Work that is due makes the pipeline flush, and that is the roll.
impl Housekeeping for S3Sink {
    fn next_due(&self) -> Option<Timestamp> {
        (self.text_bytes >= self.roll_bytes || self.objects.len() >= MAX_OPEN_OBJECTS)
            .then_some(Timestamp::MIN)
    }

    fn run(&mut self, _: Timestamp) -> Result<(), Fault> {
        Ok(())
    }
}
