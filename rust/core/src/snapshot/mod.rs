//! The facts as versioned bytes, and the replay of logged effects.
//!
//! A snapshot is the magic, the format's version and a CRC-32 of the body (both four bytes, least
//! significant first), and then the facts as MessagePack.

mod soundness;

use serde::de::DeserializeOwned;

use crate::model::{Error, ErrorKind, Result};
use crate::msgpack::Reader;
use crate::state::{Facts, State};

const MAGIC: &[u8; 8] = b"fairpack";
/// Covers the log too. Any change to a fact or an effect needs a new version and a migration.
pub const FORMAT_VERSION: u32 = 1;
const HEADER_BYTES: usize = 16;
/// Deeper than any payload that a caller can give, and far from the end of the stack.
const MAX_DEPTH: usize = 128;

pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

pub fn write(facts: &Facts) -> Vec<u8> {
    let mut bytes = [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes(), &[0; 4]].concat();
    rmp_serde::encode::write(&mut bytes, facts).expect("facts are plain data");
    let (header, body) = bytes.split_at_mut(HEADER_BYTES);
    header[12..].copy_from_slice(&checksum(body).to_le_bytes());
    bytes
}

pub fn read(bytes: &[u8]) -> Result<Facts> {
    let Some((header, body)) =
        bytes.split_at_checked(HEADER_BYTES).filter(|_| bytes.starts_with(MAGIC))
    else {
        return Err(unreadable("this is not a fairpack snapshot"));
    };
    let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| header[at + i]));
    match word(8) {
        FORMAT_VERSION if word(12) != checksum(body) => Err(damaged("its checksum is wrong")),
        FORMAT_VERSION => decode(body),
        0 => Err(damaged("it has no format version")),
        version => Err(unreadable(format_args!(
            "the state has format version {version}, and this fairpack reads up to {FORMAT_VERSION}; upgrade fairpack"
        ))),
    }
}

/// Reads one value off the front.
fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    let mut reader = Reader::new(bytes, MAX_DEPTH);
    let value = T::deserialize(&mut reader).map_err(damaged);
    *bytes = reader.rest;
    value
}

fn decode(mut body: &[u8]) -> Result<Facts> {
    let facts = take(&mut body)?;
    match soundness::fault_in(&facts) {
        Some(part) => Err(damaged(format_args!("{part} is unsound"))),
        None => Ok(facts),
    }
}

/// Applies the effects of one stored commit.
pub fn replay(state: &mut State, mut log: &[u8]) -> Result<()> {
    while !log.is_empty() {
        state.apply(take(&mut log)?);
    }
    state.commit();
    Ok(())
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unreadable, cause)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    unreadable(format_args!("the state is damaged: {cause}"))
}
