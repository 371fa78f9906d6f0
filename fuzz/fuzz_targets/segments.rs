//! Whatever a segment holds, readers get past it, start-up goes on, and a new event can be read back.
//!
//! Frames are built around the input with the right checksums and compression, so that it reaches the
//! decoders behind them. The result is then damaged too.

#![no_main]

use std::fs;
use std::sync::{Arc, LazyLock};

use crc_fast::crc32_iscsi;
use fishweir_event::sink::{Setup, Sink};
use fishweir_event::{Batch, Format, Metadata, StreamId, Timestamp};
use fishweir_store::{Filter, LogReader, Position, Read, Segments, StoreSink};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;

const HEADER_BYTES: usize = 72;
const NEW_EVENT: &[u8] = b"written after recovery";

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
/// A real frame, whose magic number and summary the fuzzed frames copy.
static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut frame = Vec::new();
    Setup::of(&mut StoreSink::new(""), 0).encoder().unwrap().encode(&new_batch(), &mut frame).unwrap();
    frame
});

fn new_batch() -> Batch {
    let mut batch = Batch::new();
    batch.begin_run(StreamId(1), Arc::new(Metadata::new("host", "source", "type")));
    batch.push(0, Timestamp::default(), NEW_EVENT);
    batch
}

fn piece<'a>(input: &mut Unstructured<'a>) -> Result<&'a [u8]> {
    let len = usize::from(input.arbitrary::<u8>()?).min(input.len());
    input.bytes(len)
}

/// The parts of a header that say which events and how many bytes its frame has.
fn extent(header: &[u8]) -> Vec<u8> {
    [&header[8..28], &header[32..36]].concat()
}

/// Adds a frame to the first segment. Returns how many events it has, and whether its [`extent`] is forged.
fn add_frame(segment: &mut Vec<u8>, first_event: u64, input: &mut Unstructured<'_>) -> Result<(u64, bool)> {
    let summary_bytes = u32::from_le_bytes(SAMPLE.as_chunks().0[5]) as usize;
    let plain = piece(input)?;
    let packed = [&[0, plain.len() as u8], &*lz4::block::compress(plain, None, false).unwrap()].concat();
    let summary = *input.choose(&[plain, &packed, &SAMPLE[HEADER_BYTES..][..summary_bytes]])?;
    let (events, columns, text) = (input.int_in_range(0..=7)?, piece(input)?, piece(input)?);
    let [packed_columns, packed_text] =
        [columns, text].map(|it| lz4::block::compress(it, None, false).unwrap());
    let sizes = [events, summary.len(), packed_columns.len(), columns.len(), packed_text.len(), text.len()];
    let body = [packed_columns, packed_text].concat();

    let mut header = [&SAMPLE[..8], &first_event.to_le_bytes()].concat();
    header.extend(sizes.iter().flat_map(|size| (*size as u32).to_le_bytes()));
    header.extend([summary, &body].iter().flat_map(|bytes| crc32_iscsi(bytes).to_le_bytes()));
    header.resize(HEADER_BYTES, 0);
    let true_extent = extent(&header);
    header[3] = input.int_in_range(1..=2)?;
    while input.arbitrary()? {
        header[input.int_in_range(8..=HEADER_BYTES - 1)?] = input.arbitrary()?;
    }
    let covered = [&[0; 8], &(segment.len() as u64).to_le_bytes(), &header[8..]].concat();
    let crc = crc32_iscsi(&covered) ^ u32::from(header[3] ^ 1);
    header[4..8].copy_from_slice(&crc.to_le_bytes());
    segment.extend([&header, summary, &body].concat());
    Ok((events as u64, extent(&header) != true_extent))
}

fn check(input: &mut Unstructured<'_>) -> Result<()> {
    let (has_mark, cut, flipped): (bool, Option<u16>, Option<u16>) = input.arbitrary()?;
    let (mut segment, mut events, mut has_forgery) = (Vec::new(), 0, false);
    while !input.is_empty() {
        let (added, is_forged) = add_frame(&mut segment, events, input)?;
        events += added;
        has_forgery |= is_forged;
    }
    let mark =
        (has_mark && events > 0).then_some(Position { segment: 0, offset: segment.len() as u64, events });
    segment.truncate(cut.map_or(usize::MAX, usize::from));
    flipped.and_then(|at| segment.get_mut(usize::from(at))).into_iter().for_each(|byte| *byte = !*byte);

    let folder = FOLDER.path().join("segments");
    fs::create_dir_all(&folder).unwrap();
    fs::read_dir(&folder).unwrap().for_each(|entry| fs::remove_file(entry.unwrap().path()).unwrap());
    fs::write(folder.join(format!("{:020}.seg", 0)), segment).unwrap();

    let mut sink = StoreSink::new(FOLDER.path());
    sink.open(mark.map(Position::to_bytes).as_deref()).unwrap();
    sink.write(&new_batch()).unwrap();
    let end = Position::from_bytes(&sink.flush().unwrap().mark).unwrap();

    let mut reader = LogReader::new(Segments::new(FOLDER.path()), Filter::new());
    reader.set_end(end).unwrap();
    let (mut batch, mut counted, mut last) = (Batch::new(), 0, None);
    loop {
        match reader.read(&mut batch).unwrap() {
            Read::Events => {
                Format::Json.write(&batch, &mut Vec::new(), &mut std::io::sink()).unwrap();
                counted += batch.len() as u64;
                last = batch.events().last().map(|event| event.bytes().to_vec());
            }
            Read::Damage(damage) => counted += damage.events,
            Read::End => break,
        }
    }
    assert_eq!(counted, end.events, "every event is read or counted as lost");
    // A forged header can claim the number or the bytes of a later frame in its segment. Damage cannot, because
    // it fails the header's checksum.
    if !has_forgery || end.segment != 0 {
        assert_eq!(last.as_deref(), Some(NEW_EVENT));
    }
    Ok(())
}

fuzz_target!(|data: &[u8]| {
    // An error only means that the input ran out.
    let _ = check(&mut Unstructured::new(data));
});
