//! Places work without the queue: each row now, in order, or not at all.

use std::sync::Arc;

use serde::Deserialize;

use super::{Cluster, Time};
use crate::intake::{Rules, Slot};
use crate::model::{
    AllocationId, Ask, At, ConstraintSpec, Demand, MAX_AMOUNT, MAX_COUNT, Name, Pulse, Quantity,
    Result, Selector, Shared, check_datacenters, check_name, default_name, require,
};
use crate::place::Request;
use crate::state::{Origin, State};

/// One resource's amounts: one for each row, or one for all.
pub enum Amounts {
    Same(Quantity),
    Whole(Vec<i64>),
    Each(Vec<Quantity>),
}

/// What applies to every row of a call.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RowRules {
    pub constraints: Vec<ConstraintSpec>,
    pub user: Name,
    pub pool: Name,
    pub datacenters: Box<[Name]>,
    pub prefer: Vec<Name>,
}

impl Default for RowRules {
    fn default() -> Self {
        let (constraints, prefer) = Default::default();
        Self {
            constraints,
            user: default_name(),
            pool: default_name(),
            datacenters: ["*".into()].into(),
            prefer,
        }
    }
}

pub struct Rows {
    /// The rows that were placed have consecutive ids from this one.
    pub first_id: AllocationId,
    pub nodes: Vec<Option<Name>>,
    /// For the rows that were given devices.
    pub devices: Vec<(usize, Vec<u16>)>,
}

/// The last call's rules, parsed. Callers that place one row at a time tend to repeat them.
pub(super) struct ParsedRules {
    rules: Arc<RowRules>,
    selector: Shared<Selector>,
    is_about_devices: bool,
}

impl Amounts {
    pub fn rows(&self) -> Option<usize> {
        match self {
            Self::Same(_) => None,
            Self::Whole(amounts) => Some(amounts.len()),
            Self::Each(amounts) => Some(amounts.len()),
        }
    }

    fn has_share(&self) -> bool {
        let is_share =
            |quantity: &Quantity| matches!(quantity, Quantity::Real(real) if real.fract() != 0.0);
        match self {
            Self::Same(amount) => is_share(amount),
            Self::Whole(_) => false,
            Self::Each(amounts) => amounts.iter().any(is_share),
        }
    }

    /// Reads a row's amount with `read`, and names the row if that fails.
    pub(super) fn get<T>(
        &self,
        name: &str,
        row: usize,
        read: impl FnOnce(&Quantity) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Same(amount) => read(amount).at(name),
            Self::Whole(amounts) => read(&Quantity::Whole(amounts[row])).at_row(name, row),
            Self::Each(amounts) => read(&amounts[row]).at_row(name, row),
        }
    }
}

/// The length that all columns share; `None` if all are single amounts.
pub(super) fn common_length(
    columns: &[(Name, Amounts)],
    mut length: Option<usize>,
) -> Result<Option<usize>> {
    for (name, amounts) in columns {
        if let Some(own) = amounts.rows() {
            let common = *length.get_or_insert(own);
            require!(own == common, name, "has {own} rows where {common} were expected");
            require!(own as i64 <= 10 * MAX_COUNT, name, "has more than {} rows", 10 * MAX_COUNT);
        }
    }
    Ok(length)
}

struct Column<'a> {
    slot: Slot,
    name: &'a str,
    amounts: &'a Amounts,
    is_plain: bool,
}

impl Column<'_> {
    fn amount(&self, state: &State, row: usize) -> Result<i32> {
        match self.amounts {
            Amounts::Whole(amounts)
                if self.is_plain && (0..=MAX_AMOUNT).contains(&amounts[row]) =>
            {
                Ok(amounts[row] as i32)
            }
            amounts => {
                amounts.get(self.name, row, |quantity| state.amount_for(self.slot, quantity))
            }
        }
    }
}

impl Cluster {
    pub fn place(
        &mut self,
        resources: &[(Name, Amounts)],
        rules: &Arc<RowRules>,
        now: Time,
        pulse: &mut Pulse,
    ) -> Result<Rows> {
        self.at_time(now, |cluster| {
            let count = common_length(resources, None).at("resources")?.unwrap_or(1);
            let columns = cluster.columns(resources).at("resources")?;
            let mut selector = cluster.row_selector(rules)?;
            let has_device_rules =
                cluster.row_rules.as_ref().is_some_and(|last| last.is_about_devices);
            let Self { state, indexes, intake, .. } = cluster;
            let (account, turn) = (state.account_for(&rules.user, &rules.pool), state.next_turn());
            state.wake_ledgers_if_contested();
            let (standing, prefer) =
                (&indexes.standings.refresh(state)[account], state.find_nodes(&rules.prefer));
            let first_id = state.facts().allocations.next_id();
            let (mut nodes, mut devices) = (Vec::with_capacity(count), Vec::new());
            let mut ask = Ask::default();
            for row in 0..count {
                pulse.beat(row as u64)?;
                ask.amounts.clear();
                for column in &columns {
                    ask.put(column.slot, column.amount(state, row).at("resources")?);
                }
                ask.check().at_row("resources", row)?;
                if has_device_rules {
                    let device_kinds = state.device_kinds(&ask);
                    selector =
                        intake.selectors.intern(&Selector { device_kinds, ..(*selector).clone() });
                }
                let demand = Demand { ask: intake.asks.intern(&ask), selector };
                state.learn(&demand, 1);
                let active = &state.tallies().accounts[account.index()].active;
                let is_allowed =
                    standing.over_quota(active, |resource| ask.get(resource).into()).is_none();
                let request = Request { prefer: &prefer, may_wait: false, ..Request::new(&demand) };
                let choice = is_allowed.then(|| indexes.placer.choose(state, &request)).flatten();
                nodes.push(choice.as_ref().map(|choice| choice.node));
                if let Some(choice) = choice {
                    if !choice.grant.devices.is_empty() {
                        devices.push((row, choice.grant.devices.clone()));
                    }
                    state.issue(state.draft(account, demand.ask, Origin::Row { turn }, choice));
                }
                selector = demand.selector;
            }
            // Apart from the loop above, so that the waits for the names' memory overlap.
            let names: Vec<_> =
                nodes.into_iter().map(|id| Some(&state.node(id?).spec.id)).collect();
            std::hint::black_box(names.iter().flatten().map(|name| Arc::strong_count(name)).max());
            Ok(Rows {
                first_id,
                nodes: names.into_iter().map(Option::<&Name>::cloned).collect(),
                devices,
            })
        })
    }

    /// In the order in which an ask lists its amounts.
    fn columns<'a>(&mut self, resources: &'a [(Name, Amounts)]) -> Result<Vec<Column<'a>>> {
        let mut columns = Vec::with_capacity(resources.len());
        for (name, amounts) in resources {
            let slot = self.state.slot_for(name, amounts.has_share()).at(name)?;
            let is_plain = !matches!(slot, Slot::Resource(resource) if self.state.facts().catalog.is_device(resource));
            columns.push(Column { slot, name, amounts, is_plain });
        }
        columns.sort_unstable_by_key(|column| column.slot);
        Ok(columns)
    }

    fn row_selector(&mut self, rules: &Arc<RowRules>) -> Result<Shared<Selector>> {
        if let Some(last) = self.row_rules.as_ref().filter(|last| Arc::ptr_eq(&last.rules, rules)) {
            return Ok(last.selector.clone());
        }
        check_name(&rules.user, "user")?;
        check_name(&rules.pool, "pool")?;
        check_datacenters(&rules.datacenters)?;
        let parsed = Rules::parse(&rules.constraints, &[], &[])?;
        require!(
            parsed.limits.is_empty(),
            "constraints",
            "a rule that counts copies needs a job; use submit"
        );
        let selector = self.intake.selectors.intern(&Selector {
            pool: rules.pool.clone(),
            datacenters: rules.datacenters.clone(),
            constraints: parsed.tests,
            affinities: Vec::new(),
            device_kinds: Vec::new(),
            ports: Box::default(),
            avoid_swap: false,
        });
        self.intake.warnings.extend(parsed.warnings);
        let is_about_devices = parsed.is_about_devices;
        self.row_rules = Some(ParsedRules {
            rules: rules.clone(),
            selector: selector.clone(),
            is_about_devices,
        });
        Ok(selector)
    }
}
