//! Loads a snapshot and its commits, and uses the cluster if they are accepted.
//!
//! An input is a byte of choices, then the snapshot's body and each commit with [`SEPARATOR`] between
//! them. Headers and checksums are added here, so that every mutation reaches the decoder.

#![no_main]

mod exercise;
mod mutate;

use fairpack_core::cluster::{Cluster, Tuning};
use fairpack_core::model::{CommitNumber, Result};
use fairpack_core::storage::Commit;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

/// MessagePack gives its first byte no meaning.
const SEPARATOR: &[u8] = &[0xc1, 0xc1, 0xc1, 0];

fuzz_target!(|bytes: &[u8]| {
    let Some((&choices, rest)) = bytes.split_first() else {
        return;
    };
    let version = if choices & 1 == 1 { 1 } else { 2 };
    if let Ok(cluster) = load(version, &split(rest), choices & 4 == 4) {
        exercise::exercise(cluster, usize::from(choices >> 3));
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate::mutate(data, size, max_size, seed)
});

fn split(bytes: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    let mut start = 0;
    for end in memchr::memmem::find_iter(bytes, SEPARATOR) {
        parts.push(&bytes[start..end]);
        start = end + SEPARATOR.len();
    }
    parts.push(&bytes[start..]);
    parts
}

/// A standby goes on with what it has when a commit is refused, so that state is returned too.
fn load(version: u32, parts: &[&[u8]], as_standby: bool) -> Result<Cluster> {
    let body = parts[0];
    let checksum = crc32fast::hash(body).to_le_bytes();
    let snapshot = [b"fairpack", &version.to_le_bytes()[..], &checksum, body].concat();
    let position = rmp_serde::from_slice(body).ok().filter(|_| version > 1);
    let commits: Vec<_> = (1..)
        .zip(&parts[1..])
        .map(|(count, effects)| commit(position, count, effects))
        .collect();
    if !as_standby {
        return Cluster::restore(&snapshot, &commits, Tuning::default());
    }
    let mut cluster = Cluster::restore(&snapshot, &[], Tuning::default())?;
    let _ = cluster.apply_commits(&commits);
    Ok(cluster)
}

/// The halves of the cluster's id, and the number of the snapshot's last commit.
type Position = ((u64, u64), u64);

fn commit(position: Option<Position>, count: u64, effects: &[u8]) -> Commit<'_> {
    let mut number = count;
    let mut checksum = crc32fast::Hasher::new();
    if let Some(((high, low), last)) = position {
        number = last.wrapping_add(count);
        for word in [low, high, number] {
            checksum.update(&word.to_le_bytes());
        }
    }
    checksum.update(effects);
    Commit {
        number: CommitNumber(number),
        checksum: checksum.finalize(),
        effects,
    }
}
