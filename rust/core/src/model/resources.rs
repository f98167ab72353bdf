//! The resources a cluster knows, what one allocation asks of them, and sums over many.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Name, NameMap, Quantity, Resource, WHOLE_DEVICE};

pub const CPU: Resource = Resource(0);
pub const MEMORY: Resource = Resource(1);
pub const DISK: Resource = Resource(2);
pub const SWAP: Resource = Resource(3);
pub const GPU: Resource = Resource(4);
/// A key of an ask that is a burst limit and not a resource.
pub const MEMORY_MAX: &str = "memory_max";
pub const MAX_RESOURCES: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceKind {
    pub name: Name,
    /// Devices are tracked one by one, and their amounts are in thousandths.
    pub is_device: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Catalog(pub Arc<Vec<ResourceKind>>);

impl Default for Catalog {
    fn default() -> Self {
        let kind = |name: &str| ResourceKind {
            name: name.into(),
            is_device: name == "gpu",
        };
        Self(Arc::new(
            ["cpu", "memory", "disk", "swap", "gpu"].map(kind).into(),
        ))
    }
}

impl Catalog {
    pub fn find(&self, name: &str) -> Option<Resource> {
        self.0
            .iter()
            .position(|kind| *kind.name == *name)
            .map(Resource::at)
    }

    pub fn name(&self, resource: Resource) -> &Name {
        &self.0[resource.index()].name
    }

    pub fn is_device(&self, resource: Resource) -> bool {
        self.0[resource.index()].is_device
    }

    /// How many of the engine's units make one of the caller's.
    pub fn unit(&self, resource: Resource) -> i64 {
        if self.is_device(resource) {
            WHOLE_DEVICE.into()
        } else {
            1
        }
    }

    pub fn resources(&self) -> impl Iterator<Item = Resource> + use<> {
        Resource::all(self.0.len())
    }

    /// An amount in the engine's units, converted to the caller's.
    pub fn quantity(&self, resource: Resource, amount: i64) -> Quantity {
        if self.is_device(resource) {
            Quantity::from_thousandths(amount)
        } else {
            Quantity::Whole(amount)
        }
    }

    pub fn quantities(&self, amounts: impl Iterator<Item = (Resource, i64)>) -> NameMap<Quantity> {
        amounts
            .map(|(resource, amount)| {
                (self.name(resource).clone(), self.quantity(resource, amount))
            })
            .collect()
    }

    pub(crate) fn quantities_of(&self, ask: &Ask) -> NameMap<Quantity> {
        self.quantities(
            ask.iter()
                .map(|(resource, amount)| (resource, amount.into())),
        )
    }

    /// The names in an ask that are devices, or may yet turn out to be.
    pub(crate) fn device_kinds(&self, ask: &Ask) -> Vec<Name> {
        ask.iter()
            .filter(|&(resource, _)| resource > SWAP)
            .map(|(kind, _)| self.name(kind).clone())
            .collect()
    }
}

/// What one allocation requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ask {
    /// Sorted by resource, and without zeros.
    pub amounts: SmallVec<[(Resource, i32); 4]>,
    pub memory_max: i32,
    pub dedicated_cpu: bool,
}

impl Ask {
    #[inline]
    pub fn get(&self, resource: Resource) -> i32 {
        match self.amounts.get(resource.index()) {
            // Most asks have all of the first few resources.
            Some(&(asked, amount)) if asked == resource => amount,
            _ => self
                .iter()
                .find(|&(asked, _)| asked == resource)
                .map_or(0, |(_, amount)| amount),
        }
    }

    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        self.iter().map(|(resource, _)| resource)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Resource, i32)> + Clone {
        self.amounts.iter().copied()
    }
}

/// A sum for each resource; zero where it has none.
#[derive(Debug, Default)]
pub struct Totals(pub(crate) SmallVec<[i64; INLINE_RESOURCES]>);

/// Those that every catalog begins with.
const INLINE_RESOURCES: usize = 5;

impl Clone for Totals {
    /// A `SmallVec` would clone item by item.
    #[inline]
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl Totals {
    pub fn of(ask: &Ask) -> Self {
        let mut totals = Self::default();
        totals.add_ask(ask, 1);
        totals
    }

    pub fn get(&self, resource: Resource) -> i64 {
        self.0.get(resource.index()).copied().unwrap_or(0)
    }

    pub fn add(&mut self, resource: Resource, amount: i64) {
        self.widen(resource.index() + 1)[resource.index()] += amount;
    }

    /// Adds `ask` so many `times`; a negative number subtracts it.
    #[inline]
    pub fn add_ask(&mut self, ask: &Ask, times: i64) {
        let sums = self.widen(ask.amounts.last().map_or(0, |(last, _)| last.index() + 1));
        for (resource, amount) in ask.iter() {
            sums[resource.index()] += i64::from(amount) * times;
        }
    }

    #[inline]
    pub fn add_all(&mut self, other: &Self, times: i64) {
        for (sum, amount) in self.widen(other.0.len()).iter_mut().zip(&other.0) {
            *sum += amount * times;
        }
    }

    /// Takes for each resource the lesser of its sum and `amount_of` it.
    pub fn lower_to(&mut self, amount_of: impl Fn(Resource) -> i64) {
        for (resource, sum) in (0..).map(Resource).zip(&mut self.0) {
            *sum = amount_of(resource).min(*sum);
        }
    }

    /// The largest fraction that it is of any resource in `whole`.
    pub fn dominant_share_of(&self, whole: &Self) -> f64 {
        let shares = whole
            .iter()
            .map(|(resource, total)| self.get(resource) as f64 / total as f64);
        shares.fold(0.0, f64::max)
    }

    /// The resources whose sum is not zero.
    pub fn iter(&self) -> impl Iterator<Item = (Resource, i64)> {
        (0..)
            .map(Resource)
            .zip(self.0.iter().copied())
            .filter(|&(_, sum)| sum != 0)
    }

    pub fn as_slice(&self) -> &[i64] {
        &self.0
    }

    #[inline]
    fn widen(&mut self, width: usize) -> &mut [i64] {
        if self.0.len() < width {
            self.grow(width);
        }
        &mut self.0
    }

    #[inline]
    fn grow(&mut self, width: usize) {
        if self.0.is_empty() && width <= INLINE_RESOURCES {
            self.0 = SmallVec::from_buf_and_len([0; INLINE_RESOURCES], width);
        } else {
            self.resize(width);
        }
    }

    #[cold]
    fn resize(&mut self, width: usize) {
        self.0.resize(width, 0);
    }
}

impl PartialEq for Totals {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// What some work requests in all, and how many allocations it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub amounts: Totals,
    pub allocations: i64,
}

impl Load {
    pub fn of(ask: &Ask) -> Self {
        Self {
            amounts: Totals::of(ask),
            allocations: 1,
        }
    }

    #[inline]
    pub fn add_ask(&mut self, ask: &Ask, times: i64) {
        self.amounts.add_ask(ask, times);
        self.allocations += times;
    }

    pub fn add_all(&mut self, other: &Self, times: i64) {
        self.amounts.add_all(&other.amounts, times);
        self.allocations += other.allocations * times;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceSet([u64; MAX_RESOURCES / 64]);

impl ResourceSet {
    pub const ALL: Self = Self([u64::MAX; MAX_RESOURCES / 64]);

    pub fn contains(self, resource: Resource) -> bool {
        self.0[resource.index() / 64] >> (resource.index() % 64) & 1 == 1
    }

    pub fn insert(&mut self, resource: Resource) {
        self.0[resource.index() / 64] |= 1 << (resource.index() % 64);
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0
            .iter()
            .zip(other.0)
            .any(|(ours, theirs)| ours & theirs != 0)
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl FromIterator<Resource> for ResourceSet {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Resource>>(resources: I) -> Self {
        let mut set = Self::default();
        for resource in resources {
            set.insert(resource);
        }
        set
    }
}
