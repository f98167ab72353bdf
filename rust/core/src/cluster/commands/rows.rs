//! Places work without the queue: each row now, in order, or not at all.

use std::sync::Arc;

use super::amounts::{Amounts, common_length};
use super::keyed_rows::{recall, remember};
use crate::cluster::{Cluster, Now};
use crate::explain::Unplaced;
use crate::model::{
    AllocationId, At, Catalog, Demand, MAX_AMOUNT, Name, NodeId, NodeSpec, Progress, Result,
    RowRules, RowSpec, Selector, Shared, Toleration, WHOLE_DEVICE, Warning, check_datacenters,
    check_labels, check_name, require,
};
use crate::rules::{Request, RuleSet, check_rules};
use crate::state::{Origin, Refusals, RowOrigin, RowsRequest, State};
use crate::submit::{AskBuilder, AskField};
use crate::tight::profile;

pub struct Rows {
    /// The rows that were placed have consecutive ids from this one.
    pub first_id: AllocationId,
    pub nodes: RowNodes,
    /// For the rows that were given devices.
    pub devices: Vec<(usize, Vec<u16>)>,
    pub refusals: Refusals,
}

/// Each row's node, if it was placed.
pub enum RowNodes {
    /// Reaching the names would cost a cache miss for each, and many callers never ask for them.
    Specs(Vec<Option<Arc<NodeSpec>>>),
    Names(Vec<Option<Name>>),
}

impl RowNodes {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<&Name>> {
        let count = match self {
            Self::Specs(specs) => specs.len(),
            Self::Names(names) => names.len(),
        };
        (0..count).map(move |row| match self {
            Self::Specs(specs) => specs[row].as_ref().map(|spec| &spec.id),
            Self::Names(names) => names[row].as_ref(),
        })
    }
}

/// Rules that have been checked. They suit any cluster, so a caller that repeats them can keep this.
pub struct CompiledRowRules {
    user: Name,
    rules: Shared<RowRules>,
    selector: Shared<Selector>,
    is_about_devices: bool,
    warnings: Vec<Warning>,
}

impl CompiledRowRules {
    pub fn new(spec: RowSpec) -> Result<Self> {
        let RowSpec {
            user,
            constraints,
            pool,
            datacenters,
            prefer,
            tolerations,
            labels,
        } = spec;
        let rules = RowRules {
            constraints,
            pool,
            datacenters,
            prefer,
            tolerations,
            labels,
        };
        check_name(&user, "user")?;
        check_name(&rules.pool, "pool")?;
        check_datacenters(&rules.datacenters)?;
        Toleration::check_all(&rules.tolerations)?;
        check_labels(&rules.labels)?;
        let warnings = check_rules(&rules.constraints, &[], &[])?;
        let RuleSet {
            predicates,
            is_about_devices,
            limits,
        } = RuleSet::parse(&rules.constraints)?;
        require!(
            limits.is_empty(),
            "constraints",
            "a rule that counts copies needs a job; use submit"
        );
        let selector = Shared::new(Selector::of_rows(&rules, predicates));
        Ok(Self {
            user,
            rules: Shared::new(rules),
            selector,
            is_about_devices,
            warnings,
        })
    }
}

/// One field of the ask, for every row.
struct AskColumn<'a> {
    field: AskField,
    name: &'a str,
    amounts: &'a Amounts,
    is_device: bool,
}

impl AskColumn<'_> {
    fn amount(&self, catalog: &Catalog, row: usize) -> Result<i32> {
        match self.amounts {
            Amounts::Whole(amounts)
                if !self.is_device && (0..=MAX_AMOUNT).contains(&amounts[row].into()) =>
            {
                Ok(amounts[row])
            }
            amounts => amounts.get(self.name, row, |quantity| {
                self.field.amount(catalog, quantity)
            }),
        }
    }
}

/// In the order in which an ask lists its amounts.
fn ask_columns<'a>(
    state: &mut State,
    resources: &'a [(Name, Amounts)],
) -> Result<Vec<AskColumn<'a>>> {
    let mut columns = Vec::with_capacity(resources.len());
    for (name, amounts) in resources {
        let field = AskField::register(state, name, amounts.has_fraction()).at(name)?;
        columns.push(AskColumn {
            field,
            name,
            amounts,
            is_device: field.is_device(&state.stored().catalog),
        });
    }
    columns.sort_unstable_by_key(|column| column.field);
    Ok(columns)
}

fn request_of(
    catalog: &Catalog,
    columns: &[AskColumn],
    count: usize,
    compiled: &CompiledRowRules,
) -> Result<RowsRequest> {
    let mut amounts: Vec<(Name, Vec<i64>)> = Vec::new();
    for column in columns {
        // A name may turn out to be a device's between two calls, which changes its unit.
        let scale = if column.is_device { 1 } else { WHOLE_DEVICE };
        let scaled = |row| Ok(i64::from(column.amount(catalog, row)?) * i64::from(scale));
        let each = (0..count).map(scaled).collect::<Result<Vec<_>>>()?;
        if each.iter().any(|&amount| amount > 0) {
            amounts.push((column.name.into(), each));
        }
    }
    amounts.sort_unstable();
    Ok(RowsRequest {
        user: compiled.user.clone(),
        rules: compiled.rules.clone(),
        count,
        amounts,
    })
}

impl Cluster {
    /// A `key` that is known gets the rows that it got before, and nothing is placed.
    pub fn place(
        &mut self,
        resources: &[(Name, Amounts)],
        rules: &CompiledRowRules,
        key: Option<&str>,
        now: Now,
        progress: &mut Progress,
    ) -> Result<Rows> {
        self.at_time(now, |cluster| {
            let count = common_length(resources, None).at("resources")?.unwrap_or(1);
            let names =
                |state: &State| (state.stored().catalog.0.len(), state.stored().pools.len());
            let (start, names_before) = (cluster.state.savepoint(), names(&cluster.state));
            let columns = ask_columns(&mut cluster.state, resources).at("resources")?;
            cluster
                .submitter
                .warnings
                .extend_from_slice(&rules.warnings);
            let mut keyed = None;
            if let Some(key) = key {
                check_name(key, "key")?;
                let catalog = &cluster.state.stored().catalog;
                let request = request_of(catalog, &columns, count, rules).at("resources")?;
                let key = Name::from(key);
                if let Some(rows) = recall(&cluster.state, &key, &request)? {
                    cluster.state.roll_back(start);
                    return Ok(rows);
                }
                keyed = Some((key, request));
            }
            let rows = cluster.place_rows(&columns, count, rules, progress)?;
            // Names that placed nothing are probably mistakes, and need not be kept.
            if rows.refusals.of_rows.len() == count && names(&cluster.state) != names_before {
                cluster.state.roll_back(start);
            }
            if let Some((key, request)) = keyed {
                remember(&mut cluster.state, key, request, &rows);
            }
            Ok(rows)
        })
    }

    fn place_rows(
        &mut self,
        columns: &[AskColumn],
        count: usize,
        compiled: &CompiledRowRules,
        progress: &mut Progress,
    ) -> Result<Rows> {
        let Self {
            state,
            indexes,
            submitter,
            row_explainer,
            ..
        } = self;
        let owner = state.register_owner(&compiled.user, &compiled.rules.pool);
        let submit_seq = state.next_submit_seq();
        let rules = Some(state.register_row_rules(&compiled.rules));
        let origin = Origin::Row(RowOrigin { submit_seq, rules });
        state.ensure_fair_share_index_if_shared();
        let policy = &indexes.policies.refresh(state)[owner];
        let prefer = state.find_nodes(&compiled.rules.prefer);
        let first_id = state.next_allocation_id();
        let mut nodes = Vec::with_capacity(count);
        let mut devices = Vec::new();
        let mut unplaced = Vec::new();
        let mut builder = AskBuilder::default();
        let mut selector = submitter.selectors.intern_shared(&compiled.selector);
        for row in 0..count {
            progress.check_interrupt(row as u64)?;
            let catalog = &state.stored().catalog;
            builder.clear();
            for column in columns {
                builder.set(column.field, column.amount(catalog, row).at("resources")?);
            }
            let ask = builder.ask().at(("resources", row))?;
            if compiled.is_about_devices {
                let device_kinds = catalog.device_kinds(ask);
                selector = submitter.selectors.intern(&Selector {
                    device_kinds,
                    ..(*selector).clone()
                });
            }
            let demand = Demand {
                ask: submitter.asks.intern(ask),
                selector,
            };
            profile::observe(state, &demand, 1);
            let over_limit = policy.limits.iter().find_map(|limit| {
                let taken = limit.taken(state, owner);
                let (capped, _) = limit.exceeded(&taken, |capped| capped.in_ask(ask))?;
                let unreserved = limit.exceeded(limit.active(state, owner), |it| it.in_ask(ask));
                let capped = unreserved.map_or(capped, |(capped, _)| capped);
                Some(Unplaced::OverLimit(limit, capped, unreserved.is_none()))
            });
            let assignment = if over_limit.is_none() {
                indexes.placer.choose(
                    state,
                    &Request {
                        row: rules,
                        prefer: &prefer,
                        may_wait: false,
                        ..Request::new(&demand)
                    },
                )
            } else {
                None
            };
            nodes.push(assignment.as_ref().map_or(NodeId::MAX, |it| it.node));
            if let Some(assignment) = assignment {
                if !assignment.devices.is_empty() {
                    devices.push((row, assignment.devices.clone()));
                }
                state.issue(state.new_allocation(owner, demand.ask, origin, assignment));
            } else {
                unplaced.push(over_limit.unwrap_or_else(|| Unplaced::NoNode(demand.clone())));
            }
            selector = demand.selector;
        }
        Ok(Rows {
            first_id,
            nodes: RowNodes::Specs(node_specs(state, &nodes)),
            devices,
            refusals: row_explainer.explain(state, &mut indexes.placer, &unplaced),
        })
    }
}

/// A row that was not placed has [`NodeId::MAX`], which takes half the memory of an `Option`.
fn node_specs(state: &State, nodes: &[NodeId]) -> Vec<Option<Arc<NodeSpec>>> {
    let specs = || {
        let nodes = nodes.iter().map(|id| state.stored().nodes.get(id.index()));
        nodes.map(|node| Some(&node?.spec))
    };
    // In a loop of its own, so that the cache misses overlap.
    std::hint::black_box(specs().flatten().map(Arc::strong_count).max());
    specs().map(Option::<&Arc<_>>::cloned).collect()
}
