//! The frames of the binary protocol. The `pulsar` crate's codec refuses a message with no checksum, which the
//! protocol allows, and cannot go on after one with a wrong checksum.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use pulsar::message::proto::{BaseCommand, MessageMetadata};

use crate::stream::MESSAGE_LIMIT_BYTES;

const CHECKSUM_MARK: [u8; 2] = [0x0e, 0x01];

pub(super) struct Frame {
    pub(super) command: BaseCommand,
    /// A message that is damaged has none.
    pub(super) payload: Option<Payload>,
}

pub(super) struct Payload {
    pub(super) metadata: MessageMetadata,
    pub(super) data: Bytes,
}

/// The part at the front of `bytes` that follows its size.
fn sized(bytes: &mut Bytes) -> Option<Bytes> {
    let size = bytes.try_get_u32().ok()? as usize;
    (size <= bytes.len()).then(|| bytes.split_to(size))
}

impl Payload {
    fn read(mut data: Bytes) -> Option<Self> {
        if data.starts_with(&CHECKSUM_MARK) {
            data.advance(CHECKSUM_MARK.len());
            data.try_get_u32().ok().filter(|checksum| *checksum == crc_fast::crc32_iscsi(&data))?;
        }
        Some(Self { metadata: MessageMetadata::decode(&sized(&mut data)?[..]).ok()?, data })
    }
}

/// Takes the first frame off `input`, if the whole of it is there.
pub(super) fn read(input: &mut BytesMut) -> Result<Option<Frame>, &'static str> {
    const FOREIGN: &str = "what answers is not Pulsar's binary protocol: check the port, and TLS";
    match input.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) {
        Some(size) if size > MESSAGE_LIMIT_BYTES => Err(FOREIGN),
        Some(size) if 4 + size <= input.len() => {
            input.advance(4);
            let mut frame = input.split_to(size).freeze();
            let command = BaseCommand::decode(&sized(&mut frame).ok_or(FOREIGN)?[..]).map_err(|_| FOREIGN)?;
            Ok(Some(Frame { command, payload: Payload::read(frame) }))
        }
        _ => Ok(None),
    }
}

pub(super) fn write(command: &BaseCommand, out: &mut Vec<u8>) {
    let size = command.encoded_len() as u32;
    out.extend([4 + size, size].map(u32::to_be_bytes).as_flattened());
    // Encoding fails only for want of room, and a vector grows.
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
