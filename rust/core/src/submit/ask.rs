//! Reads the amounts that a caller asks for, in the engine's units.

use super::Submitter;
use crate::model::{
    Ask, At, Catalog, MAX_AMOUNT, MEMORY, MEMORY_MAX, NameMap, Quantity, Resource, Result,
    Rounding, Shared, WHOLE_DEVICE, require,
};
use crate::state::State;

/// What a key of a caller's `resources` stands for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AskField {
    Resource(Resource),
    MemoryMax,
}

impl AskField {
    /// A name that is new is taken for a device only if a fraction of it is asked for.
    pub fn register(state: &mut State, name: &str, is_fraction: bool) -> Result<Self> {
        if name == MEMORY_MAX {
            return Ok(Self::MemoryMax);
        }
        state
            .register_resource(name, is_fraction)
            .map(Self::Resource)
    }

    pub fn is_device(self, catalog: &Catalog) -> bool {
        matches!(self, Self::Resource(resource) if catalog.is_device(resource))
    }

    pub fn amount(self, catalog: &Catalog, quantity: &Quantity) -> Result<i32> {
        let name = match self {
            Self::Resource(resource) => catalog.name(resource),
            Self::MemoryMax => MEMORY_MAX,
        };
        if !self.is_device(catalog) {
            return Ok(quantity.whole(name, Rounding::Up, MAX_AMOUNT)? as i32);
        }
        let amount =
            quantity.thousandths(name, Rounding::Up, MAX_AMOUNT / i64::from(WHOLE_DEVICE))? as i32;
        require!(
            amount < WHOLE_DEVICE || amount % WHOLE_DEVICE == 0,
            "",
            "must be a share of one device or a whole number of them, not {quantity}"
        );
        Ok(amount)
    }
}

/// Puts an ask together field by field. One builder may serve many rows.
#[derive(Default)]
pub struct AskBuilder(Ask);

impl AskBuilder {
    pub fn clear(&mut self) {
        self.0.amounts.clear();
    }

    #[inline]
    pub fn set(&mut self, field: AskField, amount: i32) {
        match field {
            AskField::Resource(resource) if amount > 0 => self.0.amounts.push((resource, amount)),
            AskField::Resource(_) => {}
            AskField::MemoryMax => self.0.memory_max = amount,
        }
    }

    /// The fields must have been set in their order.
    #[inline]
    pub fn ask(&self) -> Result<&Ask> {
        let ask = &self.0;
        require!(
            ask.memory_max == 0 || ask.memory_max >= ask.get(MEMORY),
            MEMORY_MAX,
            "must be 0, or at least the memory asked for"
        );
        Ok(ask)
    }
}

impl Submitter {
    pub fn ask(
        &mut self,
        state: &mut State,
        amounts: &NameMap<Quantity>,
        dedicated_cpu: bool,
    ) -> Result<Shared<Ask>> {
        let mut builder = AskBuilder(Ask {
            dedicated_cpu,
            ..Ask::default()
        });
        for (name, quantity) in amounts.iter() {
            let field = AskField::register(state, name, quantity.is_fraction()).at(name)?;
            builder.set(
                field,
                field.amount(&state.stored().catalog, quantity).at(name)?,
            );
        }
        builder.0.amounts.sort_unstable();
        Ok(self.asks.intern(builder.ask()?))
    }
}
