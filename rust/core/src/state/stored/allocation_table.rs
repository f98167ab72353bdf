//! Every allocation that has a record, by id.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use super::Allocation;
use crate::containers::ChunkedVec;
use crate::model::AllocationId;

const PAGE_SIZE: u64 = 64;

/// For each id of a page: its position in `slots`, counted from 1.
type Page = [Option<NonZeroU32>; PAGE_SIZE as usize];

/// A range of ids. Work that goes through all allocations in steps takes a page at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageNumber(u64);

impl PageNumber {
    pub fn of(id: AllocationId) -> Self {
        Self(id.0 / PAGE_SIZE)
    }

    pub fn ids(self) -> impl Iterator<Item = AllocationId> {
        (self.0 * PAGE_SIZE..(self.0 + 1) * PAGE_SIZE).map(AllocationId)
    }
}

/// Ids count up for ever, so a page table maps them to storage slots that are reused.
#[derive(Clone, Debug, Default)]
pub struct AllocationTable {
    pub(in crate::state) last_id: AllocationId,
    pages: FxHashMap<u64, Box<Page>>,
    slots: ChunkedVec<Option<Allocation>>,
    vacant: Vec<NonZeroU32>,
}

impl AllocationTable {
    /// An empty table of a cluster that has issued the ids up to `last_id`.
    pub fn starting_after(last_id: AllocationId) -> Self {
        Self {
            last_id,
            ..Self::default()
        }
    }

    pub fn last_id(&self) -> AllocationId {
        self.last_id
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn get(&self, id: AllocationId) -> Option<&Allocation> {
        let page = self.pages.get(&(id.0 / PAGE_SIZE))?;
        self.in_slot(page[(id.0 % PAGE_SIZE) as usize]?)
    }

    pub fn expect(&self, id: AllocationId) -> &Allocation {
        self.get(id)
            .expect("an allocation outlives what refers to it")
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = &Allocation> {
        self.pages().into_iter().flat_map(|page| self.in_page(page))
    }

    /// Those that have a record, in order.
    pub fn pages(&self) -> Vec<PageNumber> {
        let mut pages: Vec<_> = self.pages.keys().copied().map(PageNumber).collect();
        pages.sort_unstable();
        pages
    }

    pub fn has_page(&self, page: PageNumber) -> bool {
        self.pages.contains_key(&page.0)
    }

    /// In order of id.
    pub fn in_page(&self, page: PageNumber) -> impl Iterator<Item = &Allocation> {
        let slots = self
            .pages
            .get(&page.0)
            .into_iter()
            .flat_map(|page| page.iter());
        slots.filter_map(|&slot| self.in_slot(slot?))
    }

    pub(in crate::state) fn get_mut(&mut self, id: AllocationId) -> Option<&mut Allocation> {
        let page = self.pages.get(&(id.0 / PAGE_SIZE))?;
        self.slots[page[(id.0 % PAGE_SIZE) as usize]?.get() as usize - 1].as_mut()
    }

    /// In no particular order.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Allocation> {
        self.slots.iter_mut().flatten()
    }

    /// Stores, overwrites or deletes a record, and returns the one that was there.
    pub fn replace(&mut self, id: AllocationId, new: Option<Allocation>) -> Option<Allocation> {
        let page = self
            .pages
            .entry(id.0 / PAGE_SIZE)
            .or_insert_with(|| Box::new([None; _]));
        let entry = &mut page[(id.0 % PAGE_SIZE) as usize];
        let slot = *entry.get_or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.slots.push(None);
                NonZeroU32::new(self.slots.len() as u32).expect("memory runs out before 2^32 slots")
            })
        });
        let record = &mut self.slots[slot.get() as usize - 1];
        let old = std::mem::replace(record, new);
        if record.is_none() {
            *entry = None;
            self.vacant.push(slot);
            if page.iter().all(Option::is_none) {
                self.pages.remove(&(id.0 / PAGE_SIZE));
            }
        }
        old
    }

    fn in_slot(&self, slot: NonZeroU32) -> Option<&Allocation> {
        self.slots[slot.get() as usize - 1].as_ref()
    }
}
