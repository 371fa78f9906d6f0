//! From an object's bytes to events, and what becomes of an object that cannot be read.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fishweir_event::source::{Allowance, StopSignal};
use fishweir_event::{Chunk, Decoder, End, Fault, FaultKind, Held, Metadata, NoticeKind, Span, StreamId};
use fishweir_files::Unpacker;
use fishweir_offsets::{Holder, Node, Status};
use parking_lot::{Condvar, Mutex};

use super::Object;
use super::buckets::Buckets;
use super::download::{Download, Facts, Trouble};
use super::envelope::{self, Unwrapped};
use super::progress::{self, Progress};
use crate::jobs::Output;

const READ_BYTES: usize = Allowance::FULL.bytes;
const SMALLEST_READ_BYTES: usize = 8 << 10;
/// Enough to tell text from what is not.
const HEAD_BYTES: usize = 1 << 10;
/// A bucket of pictures must not bury the other notices.
const SKIP_NOTICES: usize = 20;
/// After this many objects in a row go unanswered it is the service that fails, and the run ends.
const UNANSWERED_LIMIT: usize = 25;
/// The folders under `AWSLogs/` that AWS's services write to.
const SOURCETYPES: [(&str, &str); 4] = [
    ("/CloudTrail/", "aws:cloudtrail"),
    ("/elasticloadbalancing/", "aws:elb:accesslogs"),
    ("/vpcflowlogs/", "aws:vpcflow"),
    ("/WAFLogs/", "aws:waf"),
];

/// Reads objects for the workers of one run.
pub(super) struct Reader<'a> {
    pub(super) buckets: Buckets<'a>,
    splits_records: bool,
    decoders: Mutex<Vec<Decoder>>,
    noted: &'a Mutex<Vec<String>>,
    /// The keys being read. Two notifications may name one.
    busy: Mutex<HashSet<StreamId>>,
    is_free: Condvar,
    skipped: AtomicUsize,
    unanswered: AtomicUsize,
}

struct Claim<'a>(&'a Reader<'a>, StreamId);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.busy.lock().remove(&self.1);
        self.0.is_free.notify_all();
    }
}

/// An object's text, from the row's offset on.
struct Text<'a> {
    bytes: Box<dyn Read + 'a>,
    facts: Facts,
    /// How much of the object itself has been fetched.
    fetched: &'a Cell<u64>,
}

/// An object's text from its start, and what it was found in.
struct Unpacked<'a> {
    bytes: Box<dyn Read + 'a>,
    is_archive: bool,
    is_wrapped: bool,
    is_text: bool,
}

fn sourcetype(key: &str) -> &'static str {
    let below = key.split_once("AWSLogs/").map_or("", |(_, below)| below);
    SOURCETYPES.iter().find(|(folder, _)| below.contains(folder)).map_or("aws:s3", |(_, name)| name)
}

/// Reads until `buffer` is full, or the end. What came before an error counts.
fn fill(reader: &mut dyn Read, buffer: &mut [u8]) -> (usize, Option<io::Error>) {
    let mut filled = 0;
    while filled < buffer.len() {
        match reader.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) => return (filled, Some(error)),
        }
    }
    (filled, None)
}

/// Gives an error once, where a reader had.
struct Failing(Option<io::Error>);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(buckets: Buckets<'a>, splits_records: bool, noted: &'a Mutex<Vec<String>>) -> Self {
        let (decoders, busy, is_free, skipped, unanswered) = Default::default();
        Self { buckets, splits_records, decoders, noted, busy, is_free, skipped, unanswered }
    }

    /// Reads what is new in `object`, and commits that. After a fault it is still to be read.
    pub(super) fn read(&self, object: &Object, out: &mut Output<'_>) -> Result<(), Fault> {
        let (run, url) = (out.run(), object.url());
        let stream = progress::stream(run, &url);
        self.is_free.wait_while(&mut self.busy.lock(), |busy| !busy.insert(stream));
        let claim = Claim(self, stream);
        let mut progress = Progress::of(run, &url)?;
        if progress.is_done_with(object) || (object.version.is_some() && progress.has_passed(object)) {
            return Ok(());
        }
        let labels = run.labels(Metadata::new(&object.bucket, &url, sourcetype(&object.key)));
        let row = &mut progress.row;
        [row.kind, row.index, row.host] =
            [&labels.sourcetype, &labels.index, &labels.host].map(|it| it.as_str().into());

        let spare = self.decoders.lock().pop();
        let decoder = spare.map_or_else(|| Decoder::new(run.decoding()), Ok);
        let mut decoder = decoder.map_err(|error| Fault::new(FaultKind::Config, error))?;
        let fetched = Cell::new(0);
        let result = match self.open(object, &mut progress, &decoder, &fetched, out) {
            Ok(Some(text)) => decode(text, &mut progress, &mut decoder, &labels, self.noted, out),
            Ok(None) => Ok(()),
            Err(trouble) => Err(trouble),
        };
        self.decoders.lock().push(decoder);
        if let Some(key) = object.other_key.clone()
            && let Err(Trouble::Deleted | Trouble::Replaced | Trouble::Refused(_)) = result
            && fetched.get() == 0
        {
            drop(claim);
            return self.read(&Object { key, other_key: None, ..object.clone() }, out);
        }
        if !matches!(result, Err(Trouble::Unanswered(_))) {
            self.unanswered.store(0, Ordering::Relaxed);
        }
        let result = result.or_else(|trouble| self.settle(trouble, object, &mut progress, out));
        out.commit().and(result.map_err(|fault| fault.at(url)))
    }

    /// Fetches `object` and moves to the offset, or to its start if it no longer has what was read. It gives
    /// `None`, and saves why, if there is nothing to read.
    fn open<'b, 'r: 'b>(
        &'b self,
        object: &Object,
        progress: &mut Progress,
        decoder: &Decoder,
        fetched: &'b Cell<u64>,
        out: &mut Output<'r>,
    ) -> Result<Option<Text<'b>>, Trouble> {
        if progress.row.status == Status::Cleared {
            progress.start_over();
        }
        let (stop, offset) = (out.run().stop(), progress.row.offset);
        let can_seek =
            progress.saved.is_seekable && object.etag.as_ref() == Some(&progress.saved.etag) && offset > 1;
        // A range may not be empty, so it begins with the last byte that was read.
        fetched.set(if can_seek { offset - 1 } else { 0 });
        let mut download = Download::open(&self.buckets, object, fetched, stop)?;
        let facts = download.facts.clone();
        let object = &Object { etag: Some(facts.etag.clone()), ..object.clone() };
        if progress.is_done_with(object) {
            return Ok(None);
        } else if can_seek {
            download.read_exact(&mut [0])?;
            progress.take_up(&facts.etag, object.version.as_ref());
            return Ok(Some(Text { bytes: Box::new(download), facts, fetched }));
        }

        let Unpacked { mut bytes, is_archive, is_wrapped, is_text } = self.unpack(download, decoder)?;
        let prefix = Prefix::read(&mut bytes, offset)?;
        if offset > 0 && prefix != Some(Prefix { len: offset, crc: progress.saved.crc }) {
            drop(bytes);
            if let Some(whole) = prefix.filter(|prefix| prefix.len < offset)
                && self.has_grown_from(object, &facts, whole, progress, decoder, stop)?
            {
                return Ok(None);
            }
            let row = &progress.row;
            if row.status == Status::InProgress && progress.saved.etag != facts.etag {
                out.gap(
                    &row.file,
                    format_args!("it was replaced with about {} bytes unread", row.unread_bytes()),
                );
                out.raw().1.lost_bytes += row.unread_bytes().cast_signed();
            }
            progress.take_up(&facts.etag, object.version.as_ref());
            progress.start_over();
            return self.open(object, progress, decoder, fetched, out);
        } else if offset == 0 {
            // A key that is deleted, forgotten and made again must not give the same ids to other events.
            let made = facts.modified.as_nanos().to_le_bytes();
            progress.saved.events = progress.saved.events.derive(facts.etag.as_bytes()).derive(&made);
        }
        progress.take_up(&facts.etag, object.version.as_ref());
        progress.saved.is_seekable = !is_archive && !is_wrapped;
        progress.row.holder = if is_archive { Holder::Archive } else { Holder::Plain };
        if !is_text {
            progress.row.size = facts.size_bytes;
            self.skip(progress, "it is not text, plain or in gzip or zstd", out).map_err(Trouble::Refused)?;
            return Ok(None);
        }
        Ok(Some(Text { bytes, facts, fetched }))
    }

    fn unpack<'b>(&self, download: Download<'b>, decoder: &Decoder) -> Result<Unpacked<'b>, Trouble> {
        // Firehose compresses what CloudWatch Logs has compressed already.
        let outer = Unpacker::new(download)?;
        let is_archive = outer.is_archive();
        let (mut unpacked, mut head) = (Unpacker::new(outer)?, vec![0; HEAD_BYTES]);
        let (len, error) = fill(&mut unpacked, &mut head);
        head.truncate(len);
        let is_text = !decoder.is_binary(&head[head.iter().take_while(|byte| **byte == 0).count()..])
            && !head.starts_with(b"PAR1\x15");
        let is_wrapped = self.splits_records && envelope::is_wrapped(&head);
        let bytes = io::Cursor::new(head).chain(Failing(error)).chain(unpacked);
        let bytes: Box<dyn Read> = if is_wrapped { Box::new(Unwrapped::new(bytes)) } else { Box::new(bytes) };
        Ok(Unpacked { bytes, is_archive, is_wrapped, is_text })
    }

    /// Whether the version that was read is `object`, whose text is `whole`, with more appended. Notifications come
    /// in any order, and their order alone would not tell that from an older version with lines of its own.
    fn has_grown_from(
        &self,
        object: &Object,
        facts: &Facts,
        whole: Prefix,
        progress: &Progress,
        decoder: &Decoder,
        stop: &StopSignal,
    ) -> Result<bool, Trouble> {
        let (etag, version) = (Some(progress.saved.etag.clone()), progress.saved.version.clone());
        if object.version.is_none() || version.is_none() {
            return Ok(false);
        }
        let (known, fetched) = (Object { etag, version, ..object.clone() }, Cell::new(0));
        let compared = Download::open(&self.buckets, &known, &fetched, stop).and_then(|download| {
            Ok(facts.modified <= download.facts.modified
                && Prefix::read(&mut self.unpack(download, decoder)?.bytes, whole.len)? == Some(whole))
        });
        match compared {
            Err(Trouble::Deleted | Trouble::Replaced | Trouble::Archived | Trouble::Damaged(_)) => Ok(false),
            compared => compared,
        }
    }

    fn skip(&self, progress: &mut Progress, reason: &str, out: &mut Output<'_>) -> Result<(), Fault> {
        (progress.row.status, progress.row.error) = (Status::Skipped, Some(reason.to_owned()));
        if self.skipped.fetch_add(1, Ordering::Relaxed) < SKIP_NOTICES {
            out.notice(NoticeKind::Skipped, &progress.row.file, reason);
        }
        progress.save(out)
    }

    /// Records `trouble`. It fails if the object is to be tried again.
    fn settle(
        &self,
        trouble: Trouble,
        object: &Object,
        progress: &mut Progress,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let (words, etag) = (trouble.to_string(), object.etag.as_deref().unwrap_or_default());
        let is_unread = progress.row.offset == 0;
        if is_unread {
            progress.row.size = object.size_bytes.unwrap_or(progress.row.size);
        }
        let fault = match trouble {
            // The next listing or notification brings what has taken its place.
            Trouble::Replaced if progress.has_passed(object) => return Ok(()),
            Trouble::Replaced => {
                out.notice(NoticeKind::Skipped, &progress.row.file, words);
                return Ok(());
            }
            Trouble::Deleted => {
                match out.run().checkpoint(progress::stream(out.run(), &progress.row.file)) {
                    Some(known) if !known.row.status.is_terminal() => {
                        progress::forget(&known, "it was deleted", out)
                    }
                    Some(_) if object.etag.is_none() => {}
                    _ => out.gap(&progress.row.file, words),
                }
                return Ok(());
            }
            Trouble::Archived => {
                if progress.saved.etag != etag {
                    // Its bytes cannot be compared now, so they are when it is restored.
                    progress.saved.is_seekable = false;
                }
                progress.take_up(etag, object.version.as_ref());
                progress.saved.is_archived = true;
                return self.skip(progress, &words, out);
            }
            Trouble::Damaged(_) => {
                if object.etag.is_some() {
                    progress.take_up(etag, object.version.as_ref());
                }
                out.gap(&progress.row.file, format_args!("{words}; all before that was read"));
                out.raw().1.lost_bytes += progress.row.unread_bytes().cast_signed();
                (progress.row.status, progress.row.error) = (Status::Complete, Some(words));
                return progress.save(out);
            }
            Trouble::Unanswered(fault) if fault.kind() != FaultKind::Temporary => return Err(fault),
            Trouble::Unanswered(_) if self.unanswered.fetch_add(1, Ordering::Relaxed) >= UNANSWERED_LIMIT => {
                Fault::new(
                    FaultKind::Fatal,
                    format!("{words}; {UNANSWERED_LIMIT} objects in a row went unanswered"),
                )
            }
            Trouble::Unanswered(fault) | Trouble::Refused(fault) => fault,
        };
        progress.row.error = Some(words);
        progress.save(out).and(Err(fault))
    }

    /// Says how many objects were skipped without a notice and, if so, that the job's node has caught up.
    pub(super) fn sum_up(&self, has_caught_up: bool, out: &mut Output<'_>) {
        let (name, synced_ns) = (out.run().name().to_owned(), Some(out.run().started().as_nanos()));
        out.raw().1.node = has_caught_up.then(|| Node { device: name.clone(), name, error: None, synced_ns });
        if let more @ 1.. = self.skipped.load(Ordering::Relaxed).saturating_sub(SKIP_NOTICES) {
            out.notice(NoticeKind::Skipped, format_args!("{more} more objects"), "the offsets say why");
        }
    }
}

/// What tells the beginning of one text from that of another.
#[derive(Clone, Copy, PartialEq)]
struct Prefix {
    len: u64,
    crc: u64,
}

impl Prefix {
    /// Reads `len` bytes, or all if there are fewer. It gives `None` if they are damaged.
    fn read(bytes: &mut dyn Read, len: u64) -> Result<Option<Self>, Trouble> {
        let (mut prefix, mut buffer, mut crc) = (bytes.take(len), vec![0; len.min(64 << 10) as usize], 0);
        loop {
            match prefix.read(&mut buffer).map_err(Trouble::from) {
                Ok(0) => return Ok(Some(Self { len: len - prefix.limit(), crc })),
                Ok(read) => crc = progress::extend_crc(crc, &buffer[..read]),
                Err(Trouble::Damaged(_)) => return Ok(None),
                Err(trouble) => return Err(trouble),
            }
        }
    }
}

/// Records `note`, and returns whether it is new. A decoder adds words to the last that it gives of a kind.
fn is_first(note: &str, noted: &mut Vec<String>) -> bool {
    let is_new = !noted.iter().any(|given| note.starts_with(given));
    noted.extend(is_new.then(|| note.to_owned()));
    is_new
}

/// Makes events of all of `text`, with a checkpoint after each read.
fn decode(
    mut text: Text<'_>,
    progress: &mut Progress,
    decoder: &mut Decoder,
    labels: &Arc<Metadata>,
    noted: &Mutex<Vec<String>>,
    out: &mut Output<'_>,
) -> Result<(), Trouble> {
    // A small object gets a small buffer.
    let likely = text.facts.size_bytes.saturating_mul(if progress.saved.is_seekable { 1 } else { 16 });
    let mut wanted = usize::try_from(likely.saturating_add(1))
        .unwrap_or(READ_BYTES)
        .clamp(SMALLEST_READ_BYTES, READ_BYTES);
    let (mut held, mut ending) = (Vec::new(), None);
    loop {
        let (batch, changes) = out.raw();
        let (start, first_event) = (batch.append(&held).start as usize, batch.len());
        if ending.is_none() {
            let room = batch.spare(wanted.saturating_sub(held.len()));
            let (read, error) = fill(&mut text.bytes, room);
            ending = (read < room.len()).then_some(error.map(Trouble::from));
            batch.fill(read);
        }
        let span = Span::new(start..batch.buffer().len());
        let end = match &ending {
            Some(None) => End::Finished,
            Some(Some(Trouble::Damaged(_))) => End::Idle,
            // Nothing can fill in an object's NULs.
            _ if span.len() >= decoder.window_bytes() && batch.slice(span).ends_with(&[0; 4]) => End::Gap,
            _ => End::More,
        };
        batch.begin_run(progress.saved.events, labels.clone());
        let Progress { row, saved, .. } = progress;
        let (position, modified) = (row.offset, text.facts.modified);
        let chunk = Chunk { span, position, end, max_events: Allowance::FULL.events, modified };
        let decoded = decoder.decode(&mut saved.decode, batch, chunk);
        let (used, rest) = batch.slice(span).split_at(decoded.consumed);
        saved.crc = progress::extend_crc(saved.crc, used);
        rest.clone_into(&mut held);
        wanted = if used.is_empty() { span.len() * 2 } else { (wanted * 4).min(READ_BYTES).max(held.len()) };
        if batch.len() == first_event {
            batch.truncate_buffer(start);
        }
        row.offset += decoded.consumed as u64;
        row.records += (batch.len() - first_event) as u64 + decoded.filtered;
        row.size = row.offset + held.len() as u64 + text.facts.size_bytes.saturating_sub(text.fetched.get());
        changes.read_bytes += decoded.consumed as u64;
        changes.filtered += decoded.filtered;
        changes.unparsed += decoded.unparsed;
        if let Some(note) = decoded.note.filter(|note| is_first(note, &mut noted.lock())) {
            out.notice(NoticeKind::Note, &row.file, note);
        }
        let ended = ending.take_if(|_| decoded.held != Held::Limit);
        if let Some(None) = ended {
            (row.status, row.size) = (Status::Complete, row.offset);
        }
        progress.save(out).and_then(|()| out.checkpoint()).map_err(Trouble::Unanswered)?;
        if let Some(trouble) = ended {
            return trouble.map_or(Ok(()), Err);
        }
    }
}
