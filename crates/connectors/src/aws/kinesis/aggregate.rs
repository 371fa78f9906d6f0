//! Splits the aggregates of the Kinesis Producer Library. Each is a magic number, a protobuf message and its MD5.

use fishweir_net::protobuf::{self, Field};
use md5::{Digest, Md5};

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];

/// One record within an aggregate.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct InnerRecord<'a> {
    pub(super) partition_key: &'a [u8],
    /// In decimal.
    explicit_hash_key: Option<&'a [u8]>,
    pub(super) data: &'a [u8],
}

impl InnerRecord<'_> {
    /// The hash key, which decides the shard that the record belongs in.
    pub(super) fn hash_key(&self) -> Option<u128> {
        match self.explicit_hash_key {
            Some(digits) => str::from_utf8(digits).ok()?.parse().ok(),
            None => Some(u128::from_be_bytes(Md5::digest(self.partition_key).into())),
        }
    }
}

/// The records in an aggregate, or `None` if `data` is an ordinary record.
pub(super) fn records(data: &[u8]) -> Option<Vec<InnerRecord<'_>>> {
    let (mut message, checksum) = data.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    if Md5::digest(message)[..] != checksum[..] {
        return None;
    }
    let (mut keys, mut hash_keys, mut records) = (Vec::new(), Vec::new(), Vec::new());
    while !message.is_empty() {
        match protobuf::read(&mut message)? {
            (1, Field::Bytes(key)) => keys.push(key),
            (2, Field::Bytes(key)) => hash_keys.push(key),
            (3, Field::Bytes(record)) => records.push(record),
            _ => {}
        }
    }
    let read = |mut record| {
        let (mut key, mut explicit_hash_key, mut data) = (None, None, None);
        while !<[u8]>::is_empty(record) {
            match protobuf::read(&mut record)? {
                (1, Field::Varint(index)) => key = keys.get(usize::try_from(index).ok()?).copied(),
                (2, Field::Varint(index)) => {
                    explicit_hash_key = hash_keys.get(usize::try_from(index).ok()?).copied()
                }
                (3, Field::Bytes(bytes)) => data = Some(bytes),
                _ => {}
            }
        }
        Some(InnerRecord { partition_key: key?, explicit_hash_key, data: data? })
    };
    records.into_iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_message_with_its_checksum_is_taken_apart() {
        let message =
            b"\x0a\x01a\x0a\x01b\x12\x017\x1a\x07\x08\x01\x1a\x03one\x1a\x09\x08\x00\x10\x00\x1a\x03two";
        let pack = |message: &[u8]| [&MAGIC, message, &Md5::digest(message)[..]].concat();
        let mut packed = pack(message);
        let read: Vec<_> =
            records(&packed).unwrap().iter().map(|it| (it.partition_key, it.hash_key(), it.data)).collect();
        let md5_of_b = 0x92eb_5ffe_e6ae_2fec_3ad7_1c77_7531_578f;
        assert_eq!(read, [(&b"b"[..], Some(md5_of_b), &b"one"[..]), (b"a", Some(7), b"two")]);
        packed[6] ^= 1;
        assert_eq!((records(&packed), records(&MAGIC)), (None, None));
        assert_eq!(records(&pack(&message[..message.len() - 1])), None);
        assert_eq!(records(&pack(&message[3..])), None);
    }
}
