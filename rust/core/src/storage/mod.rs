//! The stored format: snapshots of the state, and a log of the commits that follow one.
//!
//! A snapshot is the magic, the format's version and a CRC-32 of the body (both four bytes, least
//! significant first), and then the body. From format 2 that is a [`LogPosition`] or nil, and then
//! the state; in format 1 it is the state alone. A commit is its effects, one after another, in the
//! format of its snapshot. All of it is positional MessagePack, laid out in [`records`].
//!
//! Every format that has been released is read, and only the newest is written.

mod codec;
mod containers;
mod effects;
mod records;
mod snapshot_writer;
mod upgrade;
mod validate;

use codec::{ReadContext, Record, Seed, Writer};
use serde::de::DeserializeSeed;
pub use snapshot_writer::SnapshotWriter;
pub(crate) use validate::{MAX_SEQUENCE, first_invalid_record};

use crate::model::{ClusterId, CommitNumber, Result, StorageError};
use crate::state::{Effect, State, Stored};

pub const FORMAT_VERSION: u32 = 2;

const MAGIC: &[u8; 8] = b"fairpack";
const HEADER_BYTES: usize = 16;
/// Deeper than any payload that a caller can give, and far from the end of the stack.
const MAX_DEPTH: usize = 128;

/// Where a stored cluster stands in its history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPosition {
    pub cluster: ClusterId,
    /// The last commit.
    pub commit: CommitNumber,
}

impl LogPosition {
    #[must_use]
    pub fn next(self) -> Self {
        Self {
            commit: self.commit.next(),
            ..self
        }
    }
}

/// One entry of the log.
#[derive(Clone, Copy)]
pub struct Commit<'a> {
    pub number: CommitNumber,
    /// It covers the cluster's id and the number too, so a commit fits only where it was made.
    pub checksum: u32,
    pub effects: &'a [u8],
}

impl<'a> Commit<'a> {
    pub(crate) fn after(last: LogPosition, effects: &'a [u8]) -> Self {
        let number = last.commit.next();
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&last.cluster.0.to_le_bytes());
        checksum.update(&number.0.to_le_bytes());
        checksum.update(effects);
        Self {
            number,
            checksum: checksum.finalize(),
            effects,
        }
    }

    /// Format 1 has no cluster id, and numbers its commits from 1 after each snapshot.
    fn in_format_1(position: usize, effects: &'a [u8]) -> Self {
        Self {
            number: CommitNumber::at(position + 1),
            checksum: crc32fast::hash(effects),
            effects,
        }
    }
}

pub(crate) fn write_snapshot(stored: &Stored, position: Option<LogPosition>) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_BYTES];
    write(&position, &mut bytes);
    write(stored, &mut bytes);
    let (start, body) = bytes.split_at_mut(HEADER_BYTES);
    start.copy_from_slice(&header(crc32fast::hash(body)));
    bytes
}

fn header(checksum: u32) -> Vec<u8> {
    [
        MAGIC.as_slice(),
        &FORMAT_VERSION.to_le_bytes(),
        &checksum.to_le_bytes(),
    ]
    .concat()
}

pub(crate) fn write_effect(effect: &Effect, bytes: &mut Vec<u8>) {
    write(effect, bytes);
}

fn write(record: &impl Record, bytes: &mut Vec<u8>) {
    rmp_serde::encode::write(bytes, &Writer(record)).expect("records are plain data");
}

/// The state after the last commit, and its position if it has one.
pub(crate) fn load(snapshot: &[u8], commits: &[Commit]) -> Result<(State, Option<LogPosition>)> {
    let (version, mut body) = open_snapshot(snapshot)?;
    let mut context = ReadContext::new(version);
    let mut position: Option<LogPosition> = if version >= 2 {
        read(&mut body, &mut context)?
    } else {
        None
    };
    let mut state = validate::state_of(read(&mut body, &mut context)?, position)?;
    match &mut position {
        Some(last) => apply_after(&mut state, last, commits, &mut context)?,
        None => {
            for (index, &commit) in commits.iter().enumerate() {
                let expected = Commit::in_format_1(index, commit.effects);
                apply(&mut state, commit, expected, &mut context)?;
            }
        }
    }
    if version == 1 {
        upgrade::from_format_1(&mut state);
    }
    Ok((state, position))
}

/// Applies commits of the newest format to a state that was loaded earlier.
pub(crate) fn follow(state: &mut State, last: &mut LogPosition, commits: &[Commit]) -> Result<()> {
    let mut context = ReadContext::new(FORMAT_VERSION);
    context.catalog = state.stored().catalog.clone();
    apply_after(state, last, commits, &mut context)
}

/// A log may begin with commits that its snapshot includes.
fn apply_after(
    state: &mut State,
    last: &mut LogPosition,
    commits: &[Commit],
    context: &mut ReadContext,
) -> Result<()> {
    let included = last.commit;
    for &commit in commits
        .iter()
        .skip_while(|commit| commit.number <= included)
    {
        apply(state, commit, Commit::after(*last, commit.effects), context)?;
        *last = last.next();
    }
    Ok(())
}

/// Wholly or not at all.
fn apply(
    state: &mut State,
    commit: Commit,
    expected: Commit,
    context: &mut ReadContext,
) -> Result<()> {
    if (commit.number, commit.checksum) != (expected.number, expected.checksum) {
        return Err(StorageError::BadCommit(expected.number).into());
    }
    let start = state.savepoint();
    apply_effects(state, commit.effects, context).inspect_err(|_| {
        state.roll_back(start);
        // Records that contradict each other may not count out as they counted in.
        state.rebuild_aggregates();
    })?;
    state.commit();
    Ok(())
}

fn apply_effects(
    state: &mut State,
    mut effects: &[u8],
    context: &mut ReadContext,
) -> Result<(), StorageError> {
    let mut checker = validate::CommitChecker::new(state);
    while !effects.is_empty() {
        checker.apply(state, read(&mut effects, context)?)?;
    }
    checker.finish(state)
}

/// The format's version, and the body.
fn open_snapshot(bytes: &[u8]) -> Result<(u32, &[u8]), StorageError> {
    let parts = bytes
        .split_at_checked(HEADER_BYTES)
        .filter(|_| bytes.starts_with(MAGIC));
    let (header, body) = parts.ok_or(StorageError::NotASnapshot)?;
    let word_at =
        |start: usize| u32::from_le_bytes(std::array::from_fn(|byte| header[start + byte]));
    match word_at(8) {
        0 => Err(StorageError::NoFormat),
        found if found > FORMAT_VERSION => Err(StorageError::NewerFormat {
            found,
            supported: FORMAT_VERSION,
        }),
        _ if word_at(12) != crc32fast::hash(body) => Err(StorageError::WrongChecksum),
        version => Ok((version, body)),
    }
}

/// Reads one record off the front.
fn read<T: Record>(bytes: &mut &[u8], context: &mut ReadContext) -> Result<T, StorageError> {
    let mut input = rmp_serde::Deserializer::new(bytes);
    input.set_max_depth(MAX_DEPTH);
    Seed::new(context)
        .deserialize(&mut input)
        .map_err(|error| StorageError::Malformed(error.to_string()))
}
