//! The frames of the binary protocol. The `pulsar` crate's codec refuses a message with no checksum, which the
//! protocol allows, and cannot go on after one with a wrong checksum.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use pulsar::message::proto::{BaseCommand, MessageMetadata};

use crate::stream::decompress::MESSAGE_LIMIT_BYTES;

const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];

pub(super) struct Frame {
    pub(super) command: BaseCommand,
    /// `None` for a damaged message, and for a command that carries no message.
    pub(super) payload: Option<Payload>,
}

pub(super) struct Payload {
    pub(super) metadata: MessageMetadata,
    pub(super) data: Bytes,
}

/// Takes a length-prefixed part off the front of `bytes`.
fn sized(bytes: &mut Bytes) -> Option<Bytes> {
    let size = bytes.try_get_u32().ok()? as usize;
    (size <= bytes.len()).then(|| bytes.split_to(size))
}

impl Payload {
    fn read(mut data: Bytes) -> Option<Self> {
        if data.starts_with(&CHECKSUM_MAGIC) {
            data.advance(CHECKSUM_MAGIC.len());
            data.try_get_u32().ok().filter(|checksum| *checksum == crc_fast::crc32_iscsi(&data))?;
        }
        Some(Self { metadata: MessageMetadata::decode(&sized(&mut data)?[..]).ok()?, data })
    }
}

/// Takes the first frame off `input`, if the whole of it is there.
pub(super) fn read(input: &mut BytesMut) -> Result<Option<Frame>, &'static str> {
    const NOT_PULSAR: &str = "what answers is not Pulsar's binary protocol: check the port, and TLS";
    match input.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) {
        Some(size) if size > MESSAGE_LIMIT_BYTES => Err(NOT_PULSAR),
        Some(size) if 4 + size <= input.len() => {
            input.advance(4);
            let mut frame = input.split_to(size).freeze();
            let command =
                BaseCommand::decode(&sized(&mut frame).ok_or(NOT_PULSAR)?[..]).map_err(|_| NOT_PULSAR)?;
            Ok(Some(Frame { command, payload: Payload::read(frame) }))
        }
        _ => Ok(None),
    }
}

pub(super) fn write(command: &BaseCommand, out: &mut Vec<u8>) {
    let size = command.encoded_len() as u32;
    out.extend([4 + size, size].map(u32::to_be_bytes).as_flattened());
    // Encoding fails only if the buffer is too small, and a vector grows.
    let _ = command.encode(out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_needs_no_checksum_and_a_frame_is_taken_only_when_it_is_whole() {
        let whole = b"\0\0\0\x0e\0\0\0\x02\x08\x09\0\0\0\x02\x18\x07hi";
        let mut input = BytesMut::from(&whole[..17]);
        assert!(read(&mut input).unwrap().is_none());
        input.extend(b"iHTTP");
        let Payload { metadata, data } = read(&mut input).unwrap().unwrap().payload.unwrap();
        assert_eq!((metadata.publish_time, &data[..]), (7, &b"hi"[..]));
        assert!(read(&mut input).is_err());
    }
}
