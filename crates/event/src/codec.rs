//! The binary encoding of saved state. This is the only place that knows which library does it.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that decoding one value may allocate, so that damaged bytes cannot exhaust memory.
const LIMIT_BYTES: usize = 64 << 20;

/// A value that could not be encoded, or bytes that could not be decoded.
#[derive(Debug, thiserror::Error)]
#[error("invalid saved state: {0}")]
pub struct CodecError(String);

/// Encodes `value`. Field names are not stored, so a type's layout is part of the stored format.
///
/// # Errors
///
/// If `value`'s `Serialize` fails, or uses a sequence of unknown length.
pub fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>, CodecError> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .map_err(|error| CodecError(error.to_string()))
}

/// Decodes what [`encode`] made.
///
/// # Errors
///
/// If `bytes` are not exactly one `T`, or it would take more than 64 MiB.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    let config = bincode::config::standard().with_limit::<LIMIT_BYTES>();
    match bincode::serde::decode_from_slice(bytes, config) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(CodecError(format!("{} bytes left over", bytes.len() - used))),
        Err(error) => Err(CodecError(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_is_stable() {
        let value = (7u8, 300u64, -2i64, "ab".to_owned(), Some(true));
        let golden = [7, 251, 44, 1, 3, 2, b'a', b'b', 1, 1];
        assert_eq!(encode(&value).unwrap(), golden);
        assert_eq!(decode::<(u8, u64, i64, String, Option<bool>)>(&golden).unwrap(), value);
    }

    #[test]
    fn a_damaged_length_is_refused_without_allocating_it() {
        assert!(decode::<String>(&[253, 255, 255, 255, 255, 255, 255, 255, 127]).is_err());
    }
}
