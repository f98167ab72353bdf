//! Turns what callers describe into facts: names into ids, amounts into asks, jobs into lanes.

mod compile;
mod conform;
mod rules;

use crate::model::{
    AccountId, Ask, At, Error, Interner, MAX_AMOUNT, MAX_RESOURCES, MEMORY, MEMORY_MAX, Name,
    NameMap, PoolId, Quantity, Resource, ResourceKind, Result, Round, SWAP, Selector, Shared,
    WHOLE_DEVICE, check_name, require,
};
use crate::state::{Account, Effect, Pool, State};
pub use conform::mark_misplaced;
pub use rules::{Rules, Warning};

/// Makes equal asks and selectors share their memory, and so compare quickly.
#[derive(Default)]
pub struct Intake {
    pub asks: Interner<Ask>,
    pub selectors: Interner<Selector>,
    /// Slips found since they were last taken.
    pub warnings: Vec<Warning>,
}

/// What a key of an ask stands for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Resource(Resource),
    MemoryMax,
}

impl Intake {
    pub fn ask(
        &mut self,
        state: &mut State,
        amounts: &NameMap<Quantity>,
        dedicated_cpu: bool,
    ) -> Result<Shared<Ask>> {
        let mut ask = Ask { dedicated_cpu, ..Ask::default() };
        for (name, quantity) in amounts.iter() {
            let is_share = matches!(quantity, Quantity::Real(real) if real.fract() != 0.0);
            let slot = state.slot_for(name, is_share).at(name)?;
            ask.put(slot, state.amount_for(slot, quantity).at(name)?);
        }
        ask.amounts.sort_unstable();
        ask.check()?;
        Ok(self.asks.intern(&ask))
    }
}

impl Ask {
    pub(crate) fn put(&mut self, slot: Slot, amount: i32) {
        match slot {
            Slot::Resource(resource) if amount > 0 => self.amounts.push((resource, amount)),
            Slot::Resource(_) => {}
            Slot::MemoryMax => self.memory_max = amount,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let is_sound = self.memory_max == 0 || self.memory_max >= self.get(MEMORY);
        require!(is_sound, MEMORY_MAX, "must be 0, or at least the memory asked for");
        Ok(())
    }
}

impl State {
    /// A name that is new is taken for a device only if a share of it is asked for.
    pub(crate) fn slot_for(&mut self, name: &str, is_share: bool) -> Result<Slot> {
        if name == MEMORY_MAX {
            Ok(Slot::MemoryMax)
        } else {
            self.resource_for(name, is_share).map(Slot::Resource)
        }
    }

    /// An asked amount in the engine's units.
    pub(crate) fn amount_for(&self, slot: Slot, quantity: &Quantity) -> Result<i32> {
        let catalog = &self.facts().catalog;
        let (name, is_device) = match slot {
            Slot::Resource(resource) => (&**catalog.name(resource), catalog.is_device(resource)),
            Slot::MemoryMax => (MEMORY_MAX, false),
        };
        if !is_device {
            return Ok(quantity.whole(name, Round::Up, MAX_AMOUNT)? as i32);
        }
        let amount =
            quantity.thousandths(name, Round::Up, MAX_AMOUNT / i64::from(WHOLE_DEVICE))? as i32;
        let is_sound = amount < WHOLE_DEVICE || amount % WHOLE_DEVICE == 0;
        require!(
            is_sound,
            "",
            "must be a share of one device or a whole number of them, not {quantity}"
        );
        Ok(amount)
    }

    /// The resource of this name, which is added to the catalog if it is new.
    pub(crate) fn resource_for(&mut self, name: &str, is_device: bool) -> Result<Resource> {
        if let Some(known) = self.facts().catalog.find(name) {
            return Ok(known);
        }
        check_name(name, "")?;
        let mut catalog = self.facts().catalog.clone();
        let resource = Resource::at(catalog.0.len());
        if resource.index() == MAX_RESOURCES {
            return Err(Error::invalid(format_args!(
                "a cluster may have at most {MAX_RESOURCES} kinds of resource"
            )));
        }
        catalog.0.push(ResourceKind { name: name.into(), is_device });
        self.apply(Effect::Catalog(Box::new(catalog)));
        Ok(resource)
    }

    /// The names in an ask that are devices, or may yet turn out to be.
    pub(crate) fn device_kinds(&self, ask: &Ask) -> Vec<Name> {
        let kinds = ask.iter().filter(|&(resource, _)| resource > SWAP);
        kinds.map(|(kind, _)| self.facts().catalog.name(kind).clone()).collect()
    }

    pub(crate) fn pool_for(&mut self, name: &Name) -> PoolId {
        self.tallies().pool_ids.get(name).copied().unwrap_or_else(|| {
            let id = PoolId::at(self.facts().pools.len());
            let pool = Pool {
                name: name.clone(),
                log_prices: Vec::new(),
                priced_at: self.time(),
                hold: None,
            };
            self.apply(Effect::Pool(id, Some(Box::new(pool))));
            id
        })
    }

    pub(crate) fn account_for(&mut self, user: &Name, pool: &Name) -> AccountId {
        let pool = self.pool_for(pool);
        self.tallies().account_ids.get(&(user.clone(), pool)).copied().unwrap_or_else(|| {
            let id = AccountId::at(self.facts().accounts.len());
            self.apply(Effect::Account(
                id,
                Some(Box::new(Account { user: user.clone(), pool, blocked: None })),
            ));
            id
        })
    }
}
