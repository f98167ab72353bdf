//! Writes a snapshot in parts, between which the state may change.
//!
//! The parts add up to the very bytes that [`write_snapshot`](super::write_snapshot) would have given
//! when it was begun.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::vec;

use super::codec::Record;
use super::{LogPosition, header, write};
use crate::containers::Log;
use crate::model::{JobId, NodeId};
use crate::state::{Event, Frozen, KeyedRows, PageNumber, State, Stored};

/// How many fields a stored state has.
const FIELDS: usize = 20;

pub struct SnapshotWriter {
    /// What is still to be written, in order.
    sections: VecDeque<Section>,
    checksum: crc32fast::Hasher,
}

enum Section {
    /// The small tables, and the lengths of the large ones, as they were at the start.
    Encoded(Vec<u8>),
    Nodes(Range<usize>),
    Jobs(Range<usize>),
    Allocations(vec::IntoIter<PageNumber>),
    Tracks(vec::IntoIter<PageNumber>),
    /// A clone of the log, and the positions that are left.
    Events(Log<Event>, Range<usize>),
    KeyedRows(Log<Arc<KeyedRows>>, Range<usize>),
}

impl SnapshotWriter {
    pub(crate) fn begin(state: &mut State, position: Option<LogPosition>) -> Self {
        state.freeze();
        let Stored {
            config,
            clock,
            sequences,
            catalog,
            nodes,
            pools,
            owners,
            users,
            pins,
            jobs,
            allocations,
            usage,
            profile,
            terminal_counts,
            row_rules,
            moves,
            budgets,
            events,
            keyed_rows,
            skipped_ids,
        } = state.stored();
        let pages = allocations.pages();
        let pages_with_tracks = if usage.is_empty() {
            Vec::new()
        } else {
            pages.clone()
        };
        let new = Encoder::default;
        let sections = [
            new()
                .put(&position)
                .array(FIELDS)
                .put(config)
                .put(clock)
                .put(sequences)
                .put(catalog)
                .array(nodes.len())
                .into(),
            Section::Nodes(0..nodes.len()),
            new()
                .put(pools)
                .put(owners)
                .put(users)
                .put(pins)
                .array(jobs.len())
                .into(),
            Section::Jobs(0..jobs.len()),
            new()
                .array(1 + allocations.len())
                .put(&allocations.last_id())
                .into(),
            Section::Allocations(pages.into_iter()),
            new().map(usage.len()).into(),
            Section::Tracks(pages_with_tracks.into_iter()),
            new()
                .put(profile)
                .put(terminal_counts)
                .put(row_rules)
                .put(moves)
                .put(budgets)
                .array(events.len())
                .into(),
            Section::Events(events.clone(), events.positions()),
            new().array(keyed_rows.len()).into(),
            Section::KeyedRows(keyed_rows.clone(), keyed_rows.positions()),
            new().put(skipped_ids).into(),
        ];
        Self {
            sections: sections.into(),
            checksum: crc32fast::Hasher::new(),
        }
    }

    /// What goes before the first part. `None` until the last has been written.
    pub fn header(&self) -> Option<Vec<u8>> {
        self.sections
            .is_empty()
            .then(|| header(self.checksum.clone().finalize()))
    }

    pub(crate) fn next_part(&mut self, state: &State, bytes: usize) -> Option<Vec<u8>> {
        let frozen = state.frozen()?;
        let mut part = Vec::new();
        while part.len() < bytes
            && let Some(section) = self.sections.front_mut()
        {
            if section.write_next(frozen, &mut part).is_none() {
                self.sections.pop_front();
            }
        }
        self.checksum.update(&part);
        Some(part)
    }
}

impl Section {
    /// `None` once it is all written.
    fn write_next(&mut self, frozen: Frozen, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Encoded(bytes) => {
                out.append(bytes);
                return None;
            }
            Self::Events(log, left) => write(log.at(left.next()?), out),
            Self::KeyedRows(log, left) => write(log.at(left.next()?), out),
            Self::Nodes(ids) => write(frozen.node(NodeId::at(ids.next()?))?, out),
            Self::Jobs(ids) => match frozen.job(JobId::at(ids.next()?)) {
                Some(record) => write(record, out),
                None => write(&None::<bool>, out),
            },
            Self::Allocations(pages) => {
                for allocation in pages.next()?.ids().filter_map(|id| frozen.allocation(id)) {
                    write(allocation, out);
                }
            }
            Self::Tracks(pages) => {
                for id in pages
                    .next()?
                    .ids()
                    .filter(|&id| frozen.allocation(id).is_some())
                {
                    if let Some(tracks) = frozen.tracks(id) {
                        write(&id, out);
                        write(tracks, out);
                    }
                }
            }
        }
        Some(())
    }
}

#[derive(Default)]
struct Encoder(Vec<u8>);

impl Encoder {
    fn put(mut self, record: &impl Record) -> Self {
        write(record, &mut self.0);
        self
    }

    fn array(mut self, length: usize) -> Self {
        rmp::encode::write_array_len(&mut self.0, length as u32).expect("a vector takes any bytes");
        self
    }

    fn map(mut self, length: usize) -> Self {
        rmp::encode::write_map_len(&mut self.0, length as u32).expect("a vector takes any bytes");
        self
    }
}

impl From<Encoder> for Section {
    fn from(Encoder(bytes): Encoder) -> Self {
        Self::Encoded(bytes)
    }
}
