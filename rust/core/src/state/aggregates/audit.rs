//! Compares aggregates that were kept up effect by effect with ones built from scratch.

use std::collections::BTreeMap;

use super::{Aggregates, CounterId, GroupStatus, NodeUsage, Selection};
use crate::model::{JobId, NodeId, Version};
use crate::state::Stored;

impl Aggregates {
    /// Names the first that differs.
    pub(in crate::state) fn audit(&self, stored: &Stored) -> Result<(), &'static str> {
        let mut fresh = Self::build(stored, None);
        if self.accounts.is_some() {
            fresh.ensure_accounts(stored);
        }
        if self.has_fair_share_index {
            fresh.ensure_fair_share_index(stored);
        }
        let same_nodes = self.nodes.len() == fresh.nodes.len()
            && NodeId::all(self.nodes.len())
                .all(|id| same_usage(stored, &self.nodes[id.index()], &fresh.nodes[id.index()]));
        let same_jobs = JobId::all(stored.jobs.len())
            .filter(|&id| stored.has_job(id))
            .all(|id| {
                self.has_same_job(&fresh, id)
                    && self.job_ids.get(stored, &stored.job(id).job.spec.id) == Some(id)
            });
        let same_owners = self.owners.iter().zip(&fresh.owners).all(|(ours, theirs)| {
            ours.active == theirs.active
                && ours.records == theirs.records
                && ours.unending == theirs.unending
                && ours.with_expected_end == theirs.with_expected_end
                && ours.work.iter().eq(theirs.work.iter())
        });
        let same_pools = self.pools.iter().zip(&fresh.pools).all(|(ours, theirs)| {
            ours.capacity == theirs.capacity
                && ours.nodes == theirs.nodes
                && ours.large_asks == theirs.large_asks
                && ours.allocations == theirs.allocations
                && ours.active == theirs.active
        });
        let checks = [
            ("node usage", same_nodes),
            ("group status", same_jobs),
            (
                "the number of counters",
                self.counts.len() == fresh.counts.len(),
            ),
            ("labels", self.has_same_labels(&fresh)),
            ("owner usage", same_owners),
            ("pool usage", same_pools),
            ("node ids", self.node_ids == fresh.node_ids),
            (
                "job ids",
                self.job_ids.len() == fresh.job_ids.len() && self.vacant_jobs == fresh.vacant_jobs,
            ),
            ("stopped jobs", self.stopped_jobs == fresh.stopped_jobs),
            ("owner ids", self.owner_ids == fresh.owner_ids),
            ("keys", self.keys == fresh.keys),
            ("pool ids", self.pool_ids == fresh.pool_ids),
            (
                "row rules",
                self.row_rules_ids == fresh.row_rules_ids
                    && self.rows_by_rules == fresh.rows_by_rules,
            ),
            ("draining nodes", self.draining == fresh.draining),
            ("tainted nodes", self.tainted == fresh.tainted),
            ("drains", self.drains == fresh.drains),
            (
                "open nodes",
                self.open_nodes.ones().eq(fresh.open_nodes.ones()),
            ),
            ("stopping allocations", self.stopping == fresh.stopping),
            ("exit dependencies", self.dependents == fresh.dependents),
            ("readings", self.fresh_readings == fresh.fresh_readings),
            ("health", self.to_assume_healthy == fresh.to_assume_healthy),
            ("rows to stop", self.rows_to_stop == fresh.rows_to_stop),
            (
                "system reservations",
                self.system_reservations == fresh.system_reservations,
            ),
            ("moves", self.moves == fresh.moves),
            ("retries", self.retries == fresh.retries),
            (
                "accounts",
                self.accounts == fresh.accounts && self.parent_links == fresh.parent_links,
            ),
            ("time limits", self.time_limits == fresh.time_limits),
            ("pending allocations", self.pending == fresh.pending),
            (
                "grants",
                self.grants == fresh.grants && self.quota_reservations == fresh.quota_reservations,
            ),
        ];
        match checks.into_iter().find(|&(_, is_same)| !is_same) {
            Some((name, _)) => Err(name),
            None => Ok(()),
        }
    }

    fn has_same_job(&self, other: &Self, id: JobId) -> bool {
        let ours = &self.jobs[id.index()];
        let theirs = &other.jobs[id.index()];
        let counts = |aggregates: &Self, group: &GroupStatus| -> Vec<_> {
            [Version::Current, Version::Stable]
                .into_iter()
                .flat_map(|version| group.counters(version))
                .map(|counter| aggregates.counts_by_name(counter.id))
                .collect()
        };
        ours.allocations == theirs.allocations
            && ours.groups.len() == theirs.groups.len()
            && ours
                .groups
                .iter()
                .zip(&theirs.groups)
                .all(|(ours, theirs)| {
                    ours.has_same_replicas(theirs) && counts(self, ours) == counts(other, theirs)
                })
    }

    fn has_same_labels(&self, other: &Self) -> bool {
        let reverse_rules = |aggregates: &Self, selection: &Selection| {
            let rules = selection.reverse_rules.iter();
            let mut each: Vec<_> = rules
                .map(|&(_, id)| aggregates.counts_by_name(id))
                .collect();
            each.sort_unstable();
            each
        };
        self.labels.set_count() == other.labels.set_count()
            && self.labels.selections().count() == other.labels.selections().count()
            && self.labels.selections().all(|ours| {
                let id = other.labels.find(&ours.selector);
                id.map(|id| &other.labels[id]).is_some_and(|theirs| {
                    ours.availability == theirs.availability
                        && ours.readers == theirs.readers
                        && ours.budgets.len() == theirs.budgets.len()
                        && reverse_rules(self, ours) == reverse_rules(other, theirs)
                })
            })
    }

    /// The total, the least, the stopping allocations and the count of each domain. The ids of domains
    /// depend on past changes.
    fn counts_by_name(&self, id: CounterId) -> ([u32; 3], BTreeMap<String, u32>) {
        let counter = &self.counts[id];
        let named = counter
            .iter()
            .map(|(domain, count)| match counter.column() {
                Some(column) => (self.properties[column].value(domain).to_string(), count),
                None => (domain.to_string(), count),
            });
        let column = counter.column().map(|column| &self.properties[column]);
        let domains = column.map_or(0, |column| column.domains_of_subset().len());
        let stopping = counter.stopping().count() as u32;
        (
            [counter.total(), counter.least_of(domains as u32), stopping],
            named.collect(),
        )
    }
}

/// How many resources each lists depends on past changes, and makes no difference.
fn same_usage(stored: &Stored, ours: &NodeUsage, theirs: &NodeUsage) -> bool {
    let without_resources = |usage: &NodeUsage| NodeUsage {
        resources: Default::default(),
        policies: None,
        ..usage.clone()
    };
    without_resources(ours) == without_resources(theirs)
        && stored.catalog.resources().all(|resource| {
            ours.resource(resource) == theirs.resource(resource)
                && ours.policy(resource) == theirs.policy(resource)
        })
}
