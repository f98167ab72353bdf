//! One piece of work on one node, and the table that holds them.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::model::{
    AccountId, AllocationId, Ask, Interner, JobId, LaneId, Name, NodeId, RecordId, Shared,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub id: AllocationId,
    pub node: NodeId,
    pub account: AccountId,
    pub ask: Shared<Ask>,
    pub origin: Origin,
    pub status: Status,
    pub reason: Reason,
    pub healthy: bool,
    /// Its job's rules changed, and it breaks the new ones.
    pub misplaced: bool,
    /// When it was placed or, if it had to wait for others, started.
    pub started_at: f64,
    pub changed_at: f64,
    pub details: Option<Box<Details>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// Placed directly, with no job behind it.
    Row {
        turn: u64,
    },
    Copy(Copy),
}

/// Which copy of which group an allocation is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Copy {
    pub job: JobId,
    pub lane: LaneId,
    /// The copy's index or, in a job that runs on every node, its node.
    pub seat: u32,
    pub revision: u32,
    pub evaluation: RecordId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Running,
    Stopping,
    Complete,
    Failed,
    Lost,
}

/// Why an allocation was placed or, once it has been told to stop, why that was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Placed,
    Adopted,
    Rescheduled,
    Replacement,
    JobStopped,
    ScaledDown,
    Updated,
    BrokeRules,
    Drained,
    NodeLost,
    GangBroken,
    Preempted,
}

/// What few allocations have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub devices: Vec<u16>,
    pub ports: Vec<BoundPort>,
    /// Those that must exit before this one starts.
    pub after: Vec<AllocationId>,
    pub external_id: Option<Name>,
    /// It waited long for its room, and until then nobody may claim it by DRU.
    pub shielded_until: Option<f64>,
    pub eviction: Option<Box<Eviction>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundPort {
    pub label: Name,
    pub network: Name,
    pub number: u16,
}

/// For whom an allocation was preempted, and on what ground.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Eviction {
    pub job: Name,
    pub user: Name,
    pub ground: Ground,
    pub victim_dru: f64,
    pub claimant_dru: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ground {
    Guarantee,
    Dru,
    Priority,
}

impl Reason {
    pub fn words(self) -> &'static str {
        match self {
            Self::Placed => "placed",
            Self::Adopted => "adopted",
            Self::Rescheduled => "rescheduled",
            Self::Replacement => "replacement",
            Self::JobStopped => "job stopped",
            Self::ScaledDown => "scaled down",
            Self::Updated => "updated",
            Self::BrokeRules => "rules changed",
            Self::Drained => "drained",
            Self::NodeLost => "node lost",
            Self::GangBroken => "gang broken",
            Self::Preempted => "preempted",
        }
    }
}

impl std::fmt::Display for Eviction {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { job, user, ground, victim_dru, claimant_dru } = self;
        write!(out, "preempted for job {job:?} of user {user:?}, ")?;
        match ground {
            Ground::Guarantee => write!(out, "which is within its guarantee"),
            Ground::Dru => write!(out, "whose DRU is {claimant_dru:.3} against {victim_dru:.3}"),
            Ground::Priority => write!(out, "which has a higher priority"),
        }
    }
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Lost => "lost",
        }
    }

    /// Counts as its owner's work.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    pub fn holds_room(self) -> bool {
        matches!(self, Self::Pending | Self::Running | Self::Stopping)
    }
}

static NO_DETAILS: Details = Details {
    devices: Vec::new(),
    ports: Vec::new(),
    after: Vec::new(),
    external_id: None,
    shielded_until: None,
    eviction: None,
};

impl Details {
    pub fn of(details: &Option<Box<Self>>) -> &Self {
        details.as_deref().unwrap_or(&NO_DETAILS)
    }
}

impl Allocation {
    pub fn details(&self) -> &Details {
        Details::of(&self.details)
    }

    pub fn copy(&self) -> Option<Copy> {
        if let Origin::Copy(copy) = self.origin { Some(copy) } else { None }
    }
}

const PAGE: u64 = 64;
const VACANT: u32 = u32::MAX;

/// Ids count up for ever, so they map through small pages to storage slots that are reused.
#[derive(Clone, Debug, Default)]
pub struct Allocations {
    pub(super) last_id: u64,
    pages: FxHashMap<u64, Box<[u32; PAGE as usize]>>,
    slots: Vec<Option<Allocation>>,
    vacant: Vec<u32>,
}

impl Allocations {
    pub fn last_id(&self) -> u64 {
        self.last_id
    }

    pub fn next_id(&self) -> AllocationId {
        AllocationId(self.last_id + 1)
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, id: AllocationId) -> Option<&Allocation> {
        let slot = self.pages.get(&(id.0 / PAGE))?[(id.0 % PAGE) as usize];
        self.slots.get(slot as usize)?.as_ref()
    }

    pub fn expect(&self, id: AllocationId) -> &Allocation {
        self.get(id).expect("an allocation outlives what refers to it")
    }

    /// Every record, in order of id.
    pub fn iter(&self) -> impl Iterator<Item = &Allocation> {
        let mut pages: Vec<_> = self.pages.iter().collect();
        pages.sort_unstable_by_key(|(number, _)| **number);
        let slots = pages.into_iter().flat_map(|(_, page)| page.iter());
        slots.filter_map(|&slot| self.slots.get(slot as usize)?.as_ref())
    }

    /// In no particular order.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Allocation> {
        self.slots.iter_mut().flatten()
    }

    /// Stores, overwrites or deletes a record, and returns the one that was there.
    pub(super) fn replace(
        &mut self,
        id: AllocationId,
        new: Option<Allocation>,
    ) -> Option<Allocation> {
        let page = self.pages.entry(id.0 / PAGE).or_insert_with(|| Box::new([VACANT; _]));
        let slot = &mut page[(id.0 % PAGE) as usize];
        if *slot == VACANT {
            *slot = self.vacant.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() as u32 - 1
            });
        }
        let record = &mut self.slots[*slot as usize];
        let old = std::mem::replace(record, new);
        if record.is_none() {
            self.vacant.push(std::mem::replace(slot, VACANT));
            if page.iter().all(|&slot| slot == VACANT) {
                self.pages.remove(&(id.0 / PAGE));
            }
        }
        old
    }
}

impl PartialEq for Allocations {
    fn eq(&self, other: &Self) -> bool {
        self.last_id == other.last_id && self.iter().eq(other.iter())
    }
}

impl Serialize for Allocations {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeSeq;
        let mut sequence = out.serialize_seq(Some(1 + self.len()))?;
        sequence.serialize_element(&self.last_id)?;
        self.iter().try_for_each(|allocation| sequence.serialize_element(allocation))?;
        sequence.end()
    }
}

impl<'de> Deserialize<'de> for Allocations {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Allocations;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("the last id and then the allocations")
            }

            fn visit_seq<S: de::SeqAccess<'de>>(
                self,
                mut items: S,
            ) -> Result<Allocations, S::Error> {
                let last_id = items.next_element()?.ok_or(de::Error::invalid_length(0, &self))?;
                let mut table = Allocations { last_id, ..Allocations::default() };
                let mut asks = Interner::default();
                while let Some(mut allocation) = items.next_element::<Allocation>()? {
                    allocation.ask = asks.intern(&*allocation.ask);
                    table.replace(allocation.id, Some(allocation));
                }
                Ok(table)
            }
        }
        input.deserialize_seq(Visitor)
    }
}
