//! Turns an entry into events: decompresses it, and splits it if it is a batch.

use std::io::{self, Read};

use fishweir_event::{StreamId, TimeState, Timestamp};
use flate2::bufread::ZlibDecoder;
use prost::Message as _;
use pulsar::message::proto::{CompressionType, KeyValue, MessageMetadata, SingleMessageMetadata};

use super::partition::EntryId;
use crate::stream::decompress::{MESSAGE_LIMIT_BYTES, decompress};
use crate::stream::{BatchBuilder, Message};

/// An event's position is its entry's number, followed by this many bits for its index in the batch.
const INDEX_BITS: u32 = 24;
/// How Snappy's stream format begins. The `pulsar` crate's producer writes that, and Apache's write blocks.
const SNAPPY_STREAM: &[u8] = b"\xff\x06\0\0sNaPpY";

#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub(super) topic: StreamId,
    pub(super) entry_id: EntryId,
    /// If another consumer has acknowledged part of the batch, a bit for each message that is left.
    pub(super) unacknowledged: &'a [i64],
}

#[derive(Default)]
pub(super) struct Unpacker {
    plain: Vec<u8>,
    zstd: zstd::bulk::Decompressor<'static>,
}

fn attributes<'a>(
    properties: &'a [KeyValue],
    key: Option<&'a String>,
) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
    let properties = properties.iter().map(|it| (it.key.as_bytes(), it.value.as_bytes()));
    properties.chain(key.map(|key| (&b"partition_key"[..], key.as_bytes())))
}

/// Takes the first message off `batch`.
fn split<'a>(batch: &mut &'a [u8]) -> Option<(SingleMessageMetadata, &'a [u8])> {
    let size = u32::from_be_bytes(batch.split_off(..4)?.try_into().ok()?);
    let metadata = SingleMessageMetadata::decode(batch.split_off(..size as usize)?).ok()?;
    let body = batch.split_off(..usize::try_from(metadata.payload_size).ok()?)?;
    Some((metadata, body))
}

impl Unpacker {
    pub(super) fn unpack(
        &mut self,
        Origin { topic, entry_id, unacknowledged }: Origin<'_>,
        metadata: &MessageMetadata,
        data: &[u8],
        times: &mut TimeState,
        builder: &mut BatchBuilder,
    ) -> io::Result<()> {
        if !metadata.encryption_keys.is_empty() {
            return Err(io::Error::other("it is encrypted"));
        }
        let mut data = self.decompress(metadata, data)?;
        let stream = topic.derive(&entry_id.ledger.to_le_bytes());
        let message = |index: u32, event_time_ms: u64, body| {
            let millis = if event_time_ms == 0 { metadata.publish_time } else { event_time_ms };
            let position = entry_id.entry.cast_unsigned() << INDEX_BITS | u64::from(index);
            let sent = Timestamp::from_nanos(millis.cast_signed().saturating_mul(1_000_000));
            Message { stream, position, sent, body }
        };
        let Some(count) = metadata.num_messages_in_batch else {
            let attributes = attributes(&metadata.properties, metadata.partition_key.as_ref());
            builder.add(message(0, metadata.event_time(), data), times, attributes);
            return Ok(());
        };
        for index in 0..count.max(0).cast_unsigned() {
            let (single, body) =
                split(&mut data).ok_or_else(|| io::Error::other("its batch is malformed"))?;
            let word = unacknowledged.get(index as usize / 64);
            let is_wanted =
                unacknowledged.is_empty() || word.is_some_and(|word| word >> (index % 64) & 1 == 1);
            if is_wanted && !single.compacted_out() {
                let attributes = attributes(&single.properties, single.partition_key.as_ref());
                builder.add(message(index, single.event_time(), body), times, attributes);
            }
        }
        Ok(())
    }

    fn decompress<'a>(&'a mut self, metadata: &MessageMetadata, data: &'a [u8]) -> io::Result<&'a [u8]> {
        let kind = CompressionType::try_from(metadata.compression.unwrap_or_default());
        let kind = kind.map_err(|_| io::Error::other("its compression is of an unknown kind"))?;
        let (size, plain) = (metadata.uncompressed_size() as usize, &mut self.plain);
        if size > MESSAGE_LIMIT_BYTES {
            return Err(io::Error::other("it comes to more than 128 MiB"));
        }
        plain.resize(if kind == CompressionType::None { 0 } else { size }, 0);
        let size = match kind {
            CompressionType::None => return Ok(data),
            CompressionType::Lz4 => lz4::block::decompress_to_buffer(data, Some(size as i32), plain)?,
            CompressionType::Zstd => self.zstd.decompress_to_buffer(data, &mut plain[..])?,
            // Java's producer only flushes the stream, and never ends it.
            CompressionType::Zlib if size > 0 => ZlibDecoder::new(data).read_exact(plain).map(|()| size)?,
            CompressionType::Zlib => decompress(ZlibDecoder::new(data), plain).map(|()| plain.len())?,
            CompressionType::Snappy if data.starts_with(SNAPPY_STREAM) => {
                decompress(snap::read::FrameDecoder::new(data), plain).map(|()| plain.len())?
            }
            CompressionType::Snappy => snap::raw::Decoder::new().decompress(data, plain)?,
        };
        Ok(&plain[..size])
    }
}
