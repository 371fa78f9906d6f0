//! The stored form of cursors: a version byte, and then the value.

use fishweir_event::{Fault, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Run;

const VERSION: u8 = 1;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, Fault> {
    Ok(codec::encode_versioned(VERSION, value)?)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    codec::decode_versioned(VERSION, bytes).map_err(codec::CodecError::into_fault)
}

pub(crate) fn load<T: DeserializeOwned>(run: &Run, key: &str) -> Result<Option<T>, Fault> {
    run.cursor(key).as_deref().map(decode).transpose()
}
